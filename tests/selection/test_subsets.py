import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmc
from jaxmc import FeatureSubsets, Status
from jaxmc.nested import adapt, scored_playouts
from tests.selection.estimators import make_regression

KEY = jax.random.key(0)
DRAW_COUNT = 8_000


def count_columns(masks):
    return masks.sum(axis=1)


def look_up_score(table, masks):
    return table[masks @ 2 ** jnp.arange(masks.shape[1])]


def draw_masks(problem, policy, key=KEY):
    playouts, _ = scored_playouts(problem, key, np.asarray(policy, float), count=DRAW_COUNT)
    return np.asarray(problem.mask(playouts.moves))


def make_limited_problem(prior):
    return FeatureSubsets(count_columns, prior, min_features=4, max_features=6)


def assert_frequencies(actual, expected):
    errors = np.sqrt(expected * (1 - expected) / DRAW_COUNT)
    np.testing.assert_array_less(np.abs(actual - expected), 4.5 * errors)


def test_keep_probabilities_are_independent_softmax_of_policy_and_prior():
    policy = np.random.default_rng(0).normal(size=(24, 2)) / 2
    prior = np.linspace(-1, 1, 24)
    masks = draw_masks(FeatureSubsets(count_columns, prior), policy.ravel()).astype(float)
    keep = 1 / (1 + np.exp(policy[:, 0] - policy[:, 1] - prior))
    expected = np.outer(keep, keep)
    np.fill_diagonal(expected, keep)
    assert_frequencies(masks.T @ masks / DRAW_COUNT, expected)


@pytest.mark.parametrize(("log_odds", "count"), [(3.0, 6), (-9.0, 4)])
def test_repair_ignores_column_order(log_odds, count):
    masks = draw_masks(make_limited_problem(np.full(12, log_odds)), np.zeros(24))
    assert (masks.sum(axis=1) == count).all()
    assert_frequencies(masks.mean(axis=0), np.full(12, count / 12))


def test_repair_follows_logits_and_keeps_allowed_sizes():
    prior = np.array([-30.0] * 4 + [30.0] * 5 + [-30.0] * 3)
    assert (draw_masks(make_limited_problem(prior), np.zeros(24)) == (prior > 0)).all()
    for shift in (60, -60):  # all are drawn, or none, and the highest logits still come first
        masks = draw_masks(make_limited_problem(prior + shift), np.zeros(24))
        assert (masks[:, prior > 0].sum(axis=1) == np.minimum(masks.sum(axis=1), 5)).all()


@given(st.lists(st.floats(-50, 50, width=32), min_size=24, max_size=24), st.integers(0, 99))
def test_candidates_respect_size_limits(policy, seed):
    sizes = draw_masks(make_limited_problem(np.zeros(12)), policy, jax.random.key(seed)).sum(axis=1)
    assert 4 <= sizes.min() <= sizes.max() <= 6


def test_adapt_equals_gradient_step():
    prior, policy = np.linspace(-1, 1, 12), np.sin(np.arange(24.0))
    moves = np.arange(12) % 3 % 2

    def log_probability(policy):
        log_odds = policy[1::2] - policy[::2] + prior
        return jax.nn.log_sigmoid(jnp.where(moves == 1, log_odds, -log_odds)).sum()

    expected = policy + 0.4 * jax.jit(jax.grad(log_probability))(policy)
    np.testing.assert_allclose(
        adapt(make_limited_problem(prior), policy, moves, 0.4), expected, atol=1e-5
    )


def test_adapt_uses_repaired_non_empty_mask():
    problem = FeatureSubsets(lambda masks: -count_columns(masks), np.full(5, -20.0))
    actual = jaxmc.nrpa(KEY, problem, level=1, iterations=1)
    mask = np.asarray(problem.mask(actual.moves))
    assert actual.score == -1 and mask.sum() == 1
    np.testing.assert_allclose(actual.policy[1::2], mask, atol=1e-6)


def test_search_finds_brute_force_optimum_on_12_columns():
    X, y = make_regression()
    masks = np.array(list(itertools.product([False, True], repeat=12)))[:, ::-1]
    errors = [
        np.mean((X[30:, mask] @ np.linalg.lstsq(X[:30, mask], y[:30])[0] - y[30:]) ** 2)
        for mask in masks
    ]
    scorer = jax.tree_util.Partial(look_up_score, -jnp.array(errors))

    @jax.jit
    @jax.vmap
    def search(key, prior):
        problem = FeatureSubsets(scorer, prior)
        actual = jaxmc.stabilized_nrpa(key, problem, iterations=40, playouts=16, alpha=0.3)
        return problem.mask(actual.moves), actual.status

    priors = jnp.zeros((21, 12)).at[20, 3].set(jnp.nan)
    chosen, status = jax.device_get(search(jax.random.split(KEY, 21), priors))
    # 640 uniform draws among 4,096 subsets would find it one time in seven.
    assert (chosen[:20] == masks[np.argmin(errors)]).all(axis=1).sum() >= 18
    assert status.tolist() == [Status.OK] * 20 + [Status.NOT_FINITE]
    assert not chosen[20].any()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "Pass n_features"),
        ({"prior": np.zeros((5, 2))}, "one log-odds per column"),
        ({"prior": np.zeros(4), "n_features": 5}, "one log-odds per column"),
        ({"n_features": 5, "min_features": 0}, "min_features must be at least 1"),
        ({"n_features": 5, "min_features": 6}, "only 5 columns"),
        ({"n_features": 5, "min_features": 3, "max_features": 2}, "max_features must be at least"),
    ],
)
def test_invalid_arguments_raise(params, message):
    with pytest.raises(ValueError, match=message):
        FeatureSubsets(count_columns, **params)


def test_moves_of_wrong_length_raise():
    with pytest.raises(ValueError, match="moves must have shape"):
        FeatureSubsets(count_columns, n_features=5).mask(np.zeros(4))


def test_search_uses_current_scorer_data():
    class TargetScorer:
        def score(self, masks):
            return (masks == self.target[None]).sum(axis=1)

    def score_by_closure(masks):
        return (masks == target[None]).sum(axis=1)

    scorer_object = TargetScorer()
    problems = [
        jaxmc.FeatureSubsets(score, n_features=4)
        for score in (scorer_object.score, score_by_closure)
    ]
    for target in np.eye(4, dtype=bool)[:2]:
        scorer_object.target = target
        for problem in problems:
            actual = jaxmc.stabilized_nrpa(jax.random.key(0), problem, level=1, playouts=200)
            np.testing.assert_array_equal(problem.mask(actual.moves), target)
