"""Forward playouts and their rounds, against NumPy's least squares."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import jaxmc
from jaxmc import nested
from jaxmc._pytree import replace_fields
from jaxmc.selection import rounds
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.feature_groups import build_feature_groups
from jaxmc.selection.numeric_table import NumericTable
from jaxmc.selection.proxies import Shortlist

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(80, 12)) @ GENERATOR.normal(size=(12, 12))
Y = X @ GENERATOR.normal(size=12) + GENERATOR.normal(size=80)
ALPHA = 30.0


def make_problem(size=4, sharpness=(1, 1), keep=None, groups=None, costs=None, max_cost=None):
    groups = build_feature_groups(X, 1, 4, keep, groups, costs, max_cost)
    validation = CrossValidation(Ridge(ALPHA), X, Y, 3, None, None)
    table, priority = NumericTable(X, Y, False), np.zeros(len(groups))
    shortlist = Shortlist.from_priority(validation, table, groups, priority, 4)
    return shortlist, shortlist.build_problem(np.zeros(12), size, sharpness)


def compute_loss(columns):
    model = Ridge(ALPHA).fit(X[:, columns], Y)
    squares = np.sum((model.predict(X[:, columns]) - Y) ** 2) + ALPHA * np.sum(model.coef_**2)
    return squares / len(Y) / Y.var()


def test_bias_is_log_of_conditional_gain():
    _, problem = make_problem()
    state = problem.root()
    for column in (3, 7):
        state = problem.play(state, np.array([column]))
    _, legal, bias = problem.moves(state)
    others = np.flatnonzero(legal[0])
    assert others.tolist() == [0, 1, 2, 4, 5, 6, 8, 9, 10, 11]
    gains = [compute_loss([3, 7]) - compute_loss([3, 7, column]) for column in others]
    np.testing.assert_allclose(np.exp(bias[0, others]) / 4, gains, rtol=2e-3, atol=1e-6)


def test_problem_passes_contract_check():
    _, problem = make_problem()
    problem = replace_fields(problem, scorer=jax.tree_util.Partial(lambda masks: masks[:, 0] * 1.0))
    jaxmc.check_problem(problem)
    assert jaxmc.stabilized_nrpa(jax.random.key(0), problem, 1, playouts=256).score == 1


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12), st.integers(0, 5), st.integers(0, 99))
def test_playouts_are_maximal_within_constraints(costs, spare_cost, seed):
    arguments = [5], [[0, 11], [2, 3, 4]], costs, costs[5] + spare_cost
    shortlist, problem = make_problem(4, (1, 1), *arguments)
    keys, policy = jax.random.split(jax.random.key(seed), 16), np.zeros(problem.num_codes)
    games = jax.vmap(lambda key: nested.playout(problem, key, policy))(keys)
    masks, groups = shortlist.to_group_masks(np.asarray(games.state.is_selected)), shortlist.groups
    np.testing.assert_array_equal(shortlist.from_group_masks(masks), games.state.is_selected)
    assert games.done.all() and groups.is_allowed(masks).all()
    assert groups.to_column_masks(masks)[:, 5].all()
    extended = masks[:, None] | np.eye(len(groups), dtype=bool)[None]
    np.testing.assert_array_equal(groups.is_allowed(extended), masks)


@pytest.mark.parametrize("chunk_sizes", [[30], [1, 9, 20]])
def test_rounds_log_each_subset_once_and_reach_optimum(chunk_sizes):
    shortlist, problem = make_problem([4, 2], [[1, 1], [1, 1]])
    proxies = rounds.Proxies((shortlist.least_squares,), 0)
    policies = np.zeros((2, problem.num_codes), np.float32)
    state = rounds.init_rounds(problem, 0, policies, 0.2, level=2, iterations=30, playouts=16)
    expected = rounds.advance_rounds(problem, proxies, state, 30, 10**6)
    for step_count in chunk_sizes:
        state = rounds.advance_rounds(problem, proxies, state, step_count, 10**6)
    np.testing.assert_array_equal(state.log.scores, expected.log.scores)

    winners, masks, scores = rounds.get_logged_subsets(state)
    assert len(np.unique(masks, axis=0)) == len(masks) == state.log.count < 2 * 30 * 16
    np.testing.assert_allclose(-scores[:20], [compute_loss(m[:12]) for m in masks[:20]], atol=1e-4)
    for winner, size in zip(winners, (4, 2), strict=True):
        optimum = min(map(list, itertools.combinations(range(12), size)), key=compute_loss)
        assert np.flatnonzero(winner).tolist() == optimum
