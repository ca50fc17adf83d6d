"""BAAL's queries against the NumPy reference, its defaults, and its arguments."""

import jax
import numpy as np
import pytest

import jaxmc
from jaxmc import Labelled, Status
from tests.active import reference
from tests.active.pools import sample_unit_rows
from tests.statistics import assert_same_mean

KEY = jax.random.key(0)


@pytest.mark.optimised
def test_wave_of_one_matches_reference_distribution():
    pool, walks, horizon = sample_unit_rows(0, 6, 3), 96, 3
    walls, interior_point = np.array([[1.0, 0, 0], [0, 1, 0]]), np.array([0.6, 0.8, 0])
    generator, expected = np.random.default_rng(0), []
    for _ in range(300):
        root = reference.run_baal(
            generator, pool, walls, interior_point, horizon, walks, reference.sample_by_rejection
        )
        best = reference.find_most_visited(root)
        outcome = [root.error / walks, root.children[best].visits]
        expected.append([*outcome, *(np.arange(len(pool)) == best)])

    gibbs = jaxmc.GibbsLearner(legs=4)
    strategy = jaxmc.BAAL(walks, "random", wave=1, exploration=1.0, learner=gibbs)
    labelled = Labelled(walls, [1, 1])
    queries = jax.vmap(lambda key: strategy.query(key, pool, labelled, horizon))(
        jax.random.split(KEY, 300)
    )
    visits, errors = np.asarray(queries.arms.visits), np.asarray(queries.arms.errors)
    assert (np.count_nonzero(visits, axis=1) == 3).all()
    chosen = np.asarray(queries.index)[:, None] == np.arange(len(pool))
    outcomes = [np.nansum(visits * errors, axis=1) / walks, visits.max(axis=1), chosen]
    assert_same_mean(np.column_stack(outcomes), expected)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"walks": 0}, ValueError, "walks must be at least 1"),
        ({"walks": 10**7}, ValueError, "walks must be at most"),
        ({"walks": 1e3}, TypeError, "walks must be a Python int"),
        ({"wave": 0}, ValueError, "wave must be at least 1"),
        ({"family": 0.3}, TypeError, "family must be"),
        ({"arms": "best"}, ValueError, "arms must be"),
        ({"exploration": np.nan}, ValueError, "exploration must be finite"),
        ({"learner": jaxmc.GibbsLearner}, TypeError, "learner must be"),
    ],
)
def test_invalid_setting_raises(settings, error, message):
    with pytest.raises(error, match=message):
        jaxmc.BAAL(**settings)


def test_invalid_learner_output_is_reported():
    def run_query(learner):
        return jaxmc.BAAL(4, "random", learner=learner).query(KEY, sample_unit_rows(0, 6, 3))

    with pytest.raises(ValueError, match=r"must return shape \(3,\)"):
        run_query(lambda key, body, guess: guess[:2])
    with pytest.warns(UserWarning, match="returned NaN"):
        failed = run_query(lambda key, body, guess: guess / 0)
    assert (failed.status, failed.index) == (Status.BAD_REWARD, -1)


@pytest.mark.optimised
def test_default_strategy_reduces_error():
    pool = sample_unit_rows(4, 100, 3)
    truth, labels = np.sign(pool[:, 0]), np.zeros(100)
    for horizon in range(10, 0, -1):
        query = jaxmc.BAAL().query(jax.random.key(horizon), pool, labels, horizon)
        assert query.status == Status.OK and np.count_nonzero(query.arms.visits) == 8
        assert query.arms.visits.sum() == 4096 and len(np.unique(query.arms.visits)) > 2
        assert (query.tree.parents >= 0).any() == (horizon > 1)
        labels[query.index] = truth[query.index]
    draws = jaxmc.rejection(KEY, jaxmc.VersionSpace(pool, labels), draws=64)
    assert np.mean(np.sign(pool @ np.asarray(draws.mean_direction)) != truth) < 0.05
