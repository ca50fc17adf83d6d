"""Selection, expansion and back-up on a deterministic game, against the NumPy reference."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.active.linear_game import complete_path
from jaxmc.active.tree import ROOT, create_tree
from jaxmc.active.uct import back_up, count_widened_arms, expand, select
from tests.active import reference
from tests.statistics import assert_mean

WALKS, CANDIDATES, DEPTH = 768, 9, 5


def sample_game(seed):
    """Return each walk's label for every candidate, and its cost of asking it at each depth."""
    generator = np.random.default_rng(seed)
    labels = generator.random((WALKS, CANDIDATES)) < generator.random(CANDIDATES)
    costs = generator.random((WALKS, DEPTH, CANDIDATES)) + generator.random((DEPTH, CANDIDATES))
    return labels.astype(np.int32), costs


@functools.partial(jax.jit, static_argnames="wave")
def grow_tree(labels, costs, walks, horizon, candidate_count, wave):
    def propose_lowest_unused(_, position, answers, siblings):
        is_used = jnp.isin(jnp.arange(CANDIDATES), jnp.append(position, siblings))
        return jnp.argmin(is_used).astype("i"), 0.0

    def run_wave(tree, walk_ids):
        def query_oracle(_, position):
            return labels[walk_ids - 1, position]

        paths, frontier = select(tree, walk_ids, query_oracle, 1.0, horizon, DEPTH, candidate_count)
        tree, paths = expand(tree, paths, frontier, walk_ids, query_oracle, propose_lowest_unused)
        path_costs = costs[walk_ids[:, None] - 1, jnp.arange(DEPTH)[None], paths.positions]
        errors = jnp.where(paths.positions >= 0, path_costs, 1).sum(axis=1)
        return back_up(tree, paths, errors), None

    walk_ids = jnp.arange(1, WALKS + 1, dtype=jnp.int32)
    walk_ids = jnp.where(walk_ids <= walks, walk_ids, 0).reshape(-1, wave)
    return jax.lax.scan(run_wave, create_tree(WALKS, 2), walk_ids)[0]


def iterate_states(tree, state=ROOT, path=()):
    """Return each visited state's path, visits, total error and arms."""
    arms = [arm for arm in tree.state_arms[state] if arm]
    yield path, tree.visits.flat[state], tree.error_sums.flat[state], arms
    for arm in arms:
        for label in np.flatnonzero(tree.visits[arm]):
            yield from iterate_states(
                tree, 2 * arm + label, (*path, (tree.arm_positions[arm], label))
            )


def iterate_reference_states(state, path=()):
    yield path, (state.visits, pytest.approx(state.error))
    for candidate, arm in state.children.items():
        for label, child in arm.children.items():
            yield from iterate_reference_states(child, (*path, (candidate, label)))


@given(
    seed=st.integers(0, 999), horizon=st.integers(1, DEPTH), candidate_count=st.integers(DEPTH, 9)
)
def test_wave_of_one_matches_reference_tree(seed, horizon, candidate_count):
    labels, costs = sample_game(seed)
    expected = reference.run_search(
        range(WALKS),
        horizon,
        candidate_count,
        propose_arm=lambda path, siblings: min({*range(CANDIDATES)} - {*dict(path), *siblings}),
        query_oracle=lambda walk, candidate: labels[walk, candidate],
        compute_final_error=lambda walk, path: (
            DEPTH
            + sum(costs[walk, depth, position] - 1 for depth, (position, _) in enumerate(path))
        ),
    )
    with jax.enable_x64():  # or rounding would break a near tie the other way
        tree = jax.device_get(grow_tree(labels, costs, WALKS, horizon, candidate_count, wave=1))
    actual = {path: (visits, error) for path, visits, error, _ in iterate_states(tree)}
    assert actual == dict(iterate_reference_states(expected))


@pytest.mark.parametrize("wave", [1, 64])
@pytest.mark.parametrize(("visits", "arms"), [(1, 1), (15, 1), (16, 2), (80, 2), (81, 3), (256, 4)])
def test_root_widens_at_fourth_powers(wave, visits, arms):
    tree = grow_tree(*sample_game(0), visits, DEPTH, CANDIDATES, wave)
    assert np.count_nonzero(tree.state_arms[ROOT]) == arms


def test_widening_is_exact_up_to_max_walks():
    visits = np.arange(2**20 + 1)
    np.testing.assert_array_equal(
        count_widened_arms(visits), [math.isqrt(math.isqrt(n)) for n in visits]
    )


@given(seed=st.integers(0, 999), walks=st.integers(1, WALKS), horizon=st.integers(1, DEPTH))
def test_waves_count_every_walk_and_repeat_no_candidate(seed, walks, horizon):
    tree = jax.device_get(grow_tree(*sample_game(seed), walks, horizon, DEPTH, wave=64))
    assert tree.visits[tree.state_arms[ROOT][tree.state_arms[ROOT] > 0]].sum() == walks
    for path, visits, _, arms in iterate_states(tree):
        used = [position for position, _ in path] + [tree.arm_positions[arm] for arm in arms]
        assert len(set(used)) == len(used)
        assert min(used) >= 0 and max(used) < DEPTH
        assert len(path) <= horizon
        assert len(arms) <= math.isqrt(math.isqrt(visits))
        assert tree.visits[arms].sum() <= visits


def test_complete_path_keeps_prefix_and_samples_uniformly():
    keys, path = jax.random.split(jax.random.key(0), 20_000), jnp.array([4, 1, -1, -1, -1, -1])
    paths = np.asarray(jax.jit(jax.vmap(lambda key: complete_path(key, path, 5, 7)))(keys))
    assert (paths[:, [0, 1, 5]] == [4, 1, -1]).all()
    assert (np.diff(np.sort(paths), axis=1) > 0).all()
    assert_mean(paths[:, 2:5, None] == np.array([0, 2, 3, 5, 6]), 1 / 5)


@pytest.mark.parametrize(("prior_visits", "expected_slot"), [(0, 1), (10, 1), (10_000, 0)])
def test_rating_outweighs_walks_only_with_enough_prior_visits(prior_visits, expected_slot):
    """The first arm is rated 5% better, and the second has measured half its error."""
    tree = create_tree(WALKS, 2)
    tree = tree._replace(
        state_arms=tree.state_arms.at[ROOT, :2].set(jnp.array([1, 2])),
        arm_positions=tree.arm_positions.at[1:3].set(jnp.array([0, 1])),
        arm_ratings=tree.arm_ratings.at[1].set(0.05),
        visits=tree.visits.at[:3, 0].set(jnp.array([40, 20, 20])),
        error_sums=tree.error_sums.at[:3, 0].set(jnp.array([30.0, 20, 10])),
    )
    paths, _ = select(tree, jnp.ones(1, "i"), lambda _, p: 0 * p, 0.0, 1, DEPTH, 9, prior_visits)
    assert paths.positions[0, 0] == expected_slot
