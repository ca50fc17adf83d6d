"""One contract for every strategy, and the arguments of `query`."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Labelled, Status
from tests.statistics import assert_mean

KEY = jax.random.key(0)
POOL = np.random.default_rng(0).normal(size=(12, 3))
TRUTH = np.sign(POOL[:, 0])
STRATEGIES = {
    "random": jaxmc.RandomSampling(),
    "margin": jaxmc.MarginSampling(),
    "committee": jaxmc.QueryByCommittee(),
    "BAAL": jaxmc.BAAL(50, "random"),
    "QbC-BAAL": jaxmc.BAAL(50, "committee", committee=200),
    "look-ahead BAAL": jaxmc.BAAL(16, committee=200),
    "expected error": jaxmc.ExpectedErrorReduction(),
}
POSTERIOR_STRATEGIES = [name for name in STRATEGIES if name != "random"]


def run_query(name, rows, horizon=1, key=KEY, pool=POOL, labels=TRUTH):
    """With one slot per row, every call to a strategy shares a compilation."""
    known = np.where(np.isin(np.arange(len(pool)), rows), labels, 0)
    labelled = Labelled(pool, known, np.arange(len(pool)), mask=known != 0)
    return STRATEGIES[name].query(key, pool, labelled, jnp.int32(horizon))


def assert_fails(status, function, *arguments, **options):
    with pytest.warns(UserWarning, match=re.escape(status.message)):
        query = function(*arguments, **options)
    assert_is_failure(query, status)


def assert_is_failure(query, status):
    assert (query.status, query.index) == (status, -1)
    assert np.isnan(query.instance).all()


@pytest.mark.parametrize("name", STRATEGIES)
class TestContract:
    def test_queries_every_row_once(self, name):
        queried_rows = []
        for horizon in range(len(POOL), 0, -1):
            query = run_query(name, queried_rows, horizon)
            assert query.status == Status.OK
            np.testing.assert_array_equal(query.instance, np.float32(POOL[query.index]))
            queried_rows.append(int(query.index))
        assert sorted(queried_rows) == list(range(len(POOL)))

    def test_equal_keys_give_equal_bits(self, name):
        jax.tree.map(
            np.testing.assert_array_equal, run_query(name, [0, 1], 3), run_query(name, [0, 1], 3)
        )

    def test_nan_in_pool_is_reported(self, name):
        pool = POOL.copy()
        pool[7, 1] = np.nan
        assert_fails(Status.NOT_FINITE, run_query, name, [0], pool=pool)

    def test_invalid_label_is_reported(self, name):
        assert_fails(Status.BAD_LABEL, run_query, name, [0], labels=2 * TRUTH)


@pytest.mark.parametrize("name", POSTERIOR_STRATEGIES)
def test_contradictory_labels_are_reported(name):
    pool = np.vstack([POOL[:-1], POOL[0]])
    labels = np.append(TRUTH[:-1], -TRUTH[0])
    assert_fails(Status.EMPTY, run_query, name, [0, 11], pool=pool, labels=labels)


@pytest.mark.parametrize("name", [name for name in POSTERIOR_STRATEGIES if name != "BAAL"])
def test_only_uncertain_row_is_queried(name):
    pool = np.abs(POOL) + 0.5
    pool[:3], pool[8] = np.eye(3), [1, -1, 0]
    assert run_query(name, [0, 1, 2], pool=pool, labels=np.ones(12)).index == 8


def test_random_sampling_is_uniform_on_unlabeled_rows():
    indices = jax.vmap(lambda key: run_query("random", [0, 5], key=key).index)(
        jax.random.split(KEY, 5000)
    )
    unlabelled = np.setdiff1d(np.arange(12), [0, 5])
    assert np.isin(indices, unlabelled).all()
    assert_mean(np.asarray(indices)[:, None] == unlabelled, 0.1)


def test_query_accepts_labels_per_row_or_without_indices():
    known = np.where(np.arange(12) == 4, 0, TRUTH)
    strategy, without_rows = STRATEGIES["random"], Labelled(POOL[known != 0], known[known != 0])
    assert strategy.query(KEY, POOL, known).index == 4
    assert strategy.query(KEY, POOL.tolist(), without_rows).index == 4
    assert jax.jit(lambda known: strategy.query(KEY, POOL, known))(known).index == 4
    assert_fails(Status.POOL_EXHAUSTED, strategy.query, KEY, POOL, known, horizon=2)


@pytest.mark.parametrize("horizon", [0, 4])
def test_traced_horizon_must_fit_free_slots(horizon):
    query_with_horizon = jax.jit(
        lambda h: STRATEGIES["random"].query(KEY, POOL, Labelled.empty(3, slots=3), h)
    )
    assert query_with_horizon(3).status == Status.OK
    assert_is_failure(query_with_horizon(horizon), Status.BAD_HORIZON)


def test_query_loop_compiles_once(compilations):
    def learner(key, body, guess):
        return guess

    strategy, known, plan = jaxmc.BAAL(4, "random", learner=learner), np.zeros(12), None
    for horizon in (4, 3, 2, 1, 1, 1):
        query = strategy.query(KEY, POOL, known, horizon, plan)
        known[query.index], plan = TRUTH[query.index], query.plan
    assert (np.count_nonzero(known), compilations.count("jit(_run_query)")) == (6, 1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((POOL[0],), ValueError, r"shape \[rows, dim\]"),
        (([["red", 1]],), TypeError, "dense array of numbers"),
        ((POOL[:0],), ValueError, "no rows"),
        ((POOL, TRUTH[:5]), ValueError, "one per row"),
        ((POOL, Labelled(POOL[:, :2], TRUTH)), ValueError, "2 columns; the space has 3"),
        ((POOL, Labelled(POOL[:1], [1], [12])), ValueError, "the pool has 12 rows"),
        ((jaxmc.Sphere(3), TRUTH), TypeError, "jaxmc.Labelled"),
        ((POOL, None, 0), ValueError, "horizon must be at least 1"),
        ((POOL, None, 1, jnp.zeros(3)), ValueError, "plan must come from"),
    ],
)
def test_invalid_argument_raises(arguments, error, message):
    with pytest.raises(error, match=message):
        STRATEGIES["BAAL"].query(KEY, *arguments)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_custom_strategy_runs_in_query_and_simulate(is_frozen):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=is_frozen)
    class MaxProjection(jaxmc.active.Strategy):
        direction: jax.Array
        family: jaxmc.Linear = dataclasses.field(default_factory=jaxmc.Linear)

        def choose(self, key, situation):
            instances, indices, available = situation.candidates
            is_available = jnp.arange(len(indices)) < available
            best = jnp.argmax(jnp.where(is_available, instances @ self.direction, -jnp.inf))
            return jaxmc.active.Query(instances[best], indices[best], jnp.int32(Status.OK))

    strategy, expected = MaxProjection(jnp.eye(3)[1]), np.argsort(-POOL[:, 1])
    assert strategy.query(KEY, POOL).index == expected[0]
    if not is_frozen:
        run = jaxmc.simulate(KEY, strategy, POOL, TRUTH, budget=3)
        np.testing.assert_array_equal(run.indices, expected[:3])
