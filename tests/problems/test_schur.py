import itertools

import jax
import numpy as np
import pytest

import jaxmc
from jaxmc.nested import scored_playouts
from jaxmc.problems import WeakSchur

KEY = jax.random.key(0)


def is_sum_free(part):
    return not {x + y for x, y in itertools.combinations(part, 2)} & set(part)


def assert_full_partition(parts, score):
    assert sorted(itertools.chain(*parts)) == list(range(1, int(score) + 1))
    assert all(map(is_sum_free, parts))
    assert not any(is_sum_free([*part, score + 1]) for part in parts)


def test_playout_is_maximal_sum_free_partition():
    problem = WeakSchur(5)
    games, scores = jax.device_get(
        scored_playouts(problem, KEY, np.zeros(problem.num_codes), count=64)
    )
    assert scores.max() > 96  # beyond three words and one block of steps
    for moves, score in zip(games.moves, scores, strict=True):
        assert_full_partition(problem.partition(moves), score)


def test_searches_reach_known_optima():
    three, four = WeakSchur(3), WeakSchur(4)
    for problem, result, optimum in [
        (three, jaxmc.nmcs(KEY, three, level=2), 23),
        (three, jaxmc.nrpa(KEY, three, level=3, iterations=12), 23),
        (four, jaxmc.solve(KEY, four, None, max_playouts=10**6, target=66), 66),
    ]:
        assert result.score == optimum
        assert_full_partition(problem.partition(result.moves), optimum)


def test_too_many_parts_raise():
    with pytest.raises(ValueError, match="at most 9"):
        WeakSchur(10)
