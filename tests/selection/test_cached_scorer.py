from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jaxmc import cv_scorer
from tests.selection import estimators
from tests.selection.estimators import SpyEstimator, make_index_table, make_recording_spy

MASKS = np.random.default_rng(1).random((3, 12)) < 0.5


def test_duplicates_threads_and_empty_subset_add_no_fits():
    spy, fits = make_recording_spy()
    scorer = cv_scorer(spy, *make_index_table())
    masks = np.vstack([MASKS, MASKS, np.zeros(12, bool)])
    compiled = jax.jit(scorer)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda _: np.asarray(compiled(masks)), range(8)):
            np.testing.assert_array_equal(scores, [*masks[:-1].sum(axis=1), -np.inf])
    assert (len(fits), scorer.n_evaluations, scorer.n_failures) == (9, 3, 0)


def test_parallel_workers_score_and_count_failures():
    masks = np.tri(12, dtype=bool).T[:4]
    scorer = cv_scorer(SpyEstimator(estimators.raise_on_column_0), *make_index_table(), n_jobs=2)
    assert jax.jit(scorer)(masks).tolist() == [-np.inf, 11, 10, 9]
    assert scorer.n_failures == 1


@pytest.mark.parametrize(
    "spy",
    [
        SpyEstimator(estimators.raise_on_column_0),
        SpyEstimator(score_columns=lambda c: np.nan if 0 in c else len(c)),
    ],
)
def test_failure_in_first_batch_scores_minus_infinity(spy):
    scorer = cv_scorer(spy, *make_index_table())
    single_columns = np.eye(12, dtype=bool)
    assert scorer(single_columns[:1]).tolist() == [-np.inf]
    failures = scorer.n_failures
    assert scorer(single_columns[:3]).tolist() == [-np.inf, 1, 1]
    assert scorer.n_failures == failures >= 1
