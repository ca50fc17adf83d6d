import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import jaxmc
from tests.nested import knapsack
from tests.nested.knapsack import Knapsack
from tests.nested.toy_problems import Coins

KEY, BEST = jax.random.key(0), max(map(knapsack.compute_value, knapsack.list_games()))


def solve(problem=None, time_limit=None, **settings):
    return jaxmc.solve(KEY, problem or Knapsack(), time_limit, playouts=2, **settings)


def test_solve_restarts_finds_optimum_and_is_reproducible(capsys):
    solution = solve(max_playouts=20_001, progress=True)
    assert solution.score == knapsack.compute_value(knapsack.unpad_moves(solution.moves)) == BEST
    assert (solution.playouts, solution.stopped) == (
        20_002,
        "max_playouts",
    ) and solution.restarts > 0
    assert np.all(np.diff(solution.history) >= 0) and solution.history[-1] == solution.score
    assert solution.seconds.shape == solution.history.shape
    assert f"best {BEST:g}" in capsys.readouterr().err
    timed = solve(time_limit=0.05)
    repeated = solve(max_playouts=timed.playouts)
    assert timed.stopped == "time_limit" and timed.restarts == repeated.restarts
    np.testing.assert_array_equal(timed.policy, repeated.policy)


def test_solve_stops_at_target_and_plays_at_least_one_batch():
    solution = solve(target=BEST)
    assert (solution.score, solution.stopped) == (BEST, "target")
    assert solve(time_limit=1e-9).playouts == 2


def test_failure_raises_with_cause():
    with pytest.raises(ValueError, match=r"problem\.score is NaN"):
        solve(Knapsack(jnp.full(5, jnp.nan)), max_playouts=10)


def test_faults_reached_only_after_adaptation_are_reported():
    class Truncated(Coins):
        max_steps = 40

    class InvalidCode(Truncated):
        def moves(self, state):
            return jaxmc.Moves(jnp.array([[0, 1]]) + (state["tosses"] == 30))

    with pytest.warns(UserWarning, match="though max_steps is 40"):
        assert solve(Truncated(), max_playouts=20_000).score == 40
    with pytest.raises(ValueError, match="code 2, which is out of range"):
        solve(InvalidCode(), max_playouts=20_000)


def test_host_scorer_exception_keeps_its_type():
    class FailingRidge(Ridge):
        def fit(self, X, y):
            raise ZeroDivisionError("no model")

    X = np.random.default_rng(0).normal(size=(12, 2))
    with pytest.raises(ZeroDivisionError, match="no model"):
        solve(jaxmc.FeatureSubsets(jaxmc.cv_scorer(FailingRidge(), X, X[:, 0])), max_playouts=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "never end"), ({"time_limit": 0}, "positive"), ({"max_playouts": 0}, "at least 1")],
)
def test_invalid_limits_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        solve(**settings)


@pytest.mark.optimised
def test_default_solve_reaches_optimum_that_random_playouts_cannot():
    problem = jaxmc.FeatureSubsets(lambda masks: masks.sum(axis=1), n_features=60)
    assert jaxmc.solve(KEY, problem, None, max_playouts=10**6, target=60).stopped == "target"
