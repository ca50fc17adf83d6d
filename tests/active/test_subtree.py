"""Subtree reuse between queries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Labelled, Status
from tests.active.pools import sample_unit_rows

KEY = jax.random.key(0)


@pytest.fixture(scope="module", params=["pool", "sphere"])
def two_queries(request):
    """A first query, and a function that returns the next one given any labels."""
    space = (
        sample_unit_rows(3, 50, 3) if request.param == "pool" else jaxmc.Sphere(3, candidates=50)
    )
    strategy, empty = jaxmc.BAAL(300, "random"), Labelled.empty(3, slots=6)
    first = strategy.query(KEY, space, empty, horizon=4)

    def query_again(labels, horizon=3, plan=first.plan):
        labelled = empty
        for slot, label in enumerate(labels):
            labelled = labelled.put(slot, *label)
        query = strategy.query(jax.random.key(1), space, labelled, horizon, plan)
        assert query.status == Status.OK
        return query

    return first, query_again


@pytest.mark.parametrize("label", [-1, 1])
def test_query_reuses_arms_below_answer(two_queries, label):
    first, query_again = two_queries
    answer = int(label > 0)
    kept_visits = np.asarray(first.plan.visits[answer]).sum(axis=1)
    kept = np.count_nonzero(kept_visits)
    arms = query_again([(first.instance, label, first.index)]).arms
    assert kept >= 2
    assert first.plan.visits.sum() <= first.arms.visits.max()
    assert arms.visits.sum() == 300 + kept_visits.sum()
    np.testing.assert_array_equal(arms.instances[:kept], first.plan.instances[answer, :kept])
    created = np.asarray(arms.instances)[np.asarray(arms.visits) > 0]
    assert len(np.unique(np.vstack([created, first.instance]), axis=0)) == len(created) + 1


def test_reported_tree_matches_arms_and_subtree(two_queries):
    first = jax.device_get(two_queries[0])
    tree, is_created = first.tree, first.tree.visits > 0
    at_root = is_created & (tree.parents < 0)
    assert tree.visits[at_root].sum() == 300 and np.isnan(tree.errors[~is_created]).all()
    assert (tree.parents < np.arange(len(is_created))).all()
    for branch_field, arm_field in zip(tree[:4], first.arms, strict=True):
        np.testing.assert_allclose(
            branch_field[at_root], arm_field[first.arms.visits > 0], rtol=1e-6
        )
    chosen = np.flatnonzero(at_root & (tree.instances == first.instance[None]).all(axis=1))
    for label, visits in zip([-1, 1], first.plan.visits.sum(axis=2), strict=True):
        below = (tree.parents == chosen) & (tree.answers == label)
        assert sorted(tree.visits[below]) == sorted(visits[visits > 0])


def test_query_ignores_stale_subtree(two_queries):
    first, query_again = two_queries
    answer, other = (first.instance, 1, first.index), (jnp.array([0.0, 0, 1]), 1)
    for labels, horizon in [([], 3), ([other], 3), ([answer, other], 3), ([answer], 2)]:
        jax.tree.map(
            np.testing.assert_array_equal,
            query_again(labels, horizon)[:4],
            query_again(labels, horizon, plan=None)[:4],
        )
