import jax
import numpy as np
import pytest

from jaxmc.selection.host_callback import bind_host_scorer

MASKS = np.tri(3, dtype=bool)


def score_masks(scorer):
    return np.asarray(_score_jitted(scorer, MASKS)).tolist()


_score_jitted = jax.jit(lambda scorer, masks: scorer(masks))


def test_concurrent_scorers_are_separate_and_later_ones_reuse_compilations(compilations):
    for scale in (1, 5):
        compilations.clear()
        with (
            bind_host_scorer(lambda masks, scale=scale: scale * masks.sum(axis=1)) as first,
            bind_host_scorer(lambda masks: -masks.sum(axis=1)) as second,
        ):
            assert score_masks(first) == [scale, 2 * scale, 3 * scale]
            assert score_masks(second) == [-1, -2, -3]
    assert not compilations


def test_exception_keeps_its_type_and_is_raised_once():
    with pytest.raises(ZeroDivisionError), bind_host_scorer(lambda masks: 1 / 0) as scorer:
        score_masks(scorer)
    with bind_host_scorer(lambda masks: masks.sum(axis=1)) as scorer:
        assert score_masks(scorer) == [1, 2, 3]
