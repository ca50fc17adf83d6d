import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jaxmc.nested import adapt, playout, scored_playouts
from jaxmc.nested.sampling import draw_categorical, get_samplers
from tests.nested.knapsack import PlainKnapsack
from tests.nested.toy_problems import Coins, OneStep

KEY, COUNT = jax.random.key(0), 20_000


@pytest.mark.parametrize("shape", [(1, 46), (2, 5), (1, 70)])
def test_inverse_cdf_matches_categorical_distribution_at_any_offset(shape):
    rng = np.random.default_rng(0)
    legal, (policy, bias) = rng.random(shape) < 0.8, rng.normal(0, 0.7, (2, *shape))
    logits = np.where(legal, policy + bias, -np.inf)
    reference = np.asarray(jax.random.categorical(KEY, logits, shape=(COUNT, shape[0])))
    problem = OneStep(jnp.array(legal), jnp.array(bias.ravel()), "inverse_cdf")
    for offset in 0, -75, -500, 500:  # the last three overflow or underflow when exponentiated
        games, _ = scored_playouts(problem, KEY, policy.ravel() + offset, count=COUNT)
        for actual, expected, row in zip(
            np.asarray(games.moves).T, reference.T, logits, strict=True
        ):
            counts = np.array([np.bincount(x, minlength=len(row)) for x in (actual, expected)])
            assert not counts[:, row == -np.inf].any()
            counts, probabilities = counts[:, row > -np.inf], special.softmax(row[row > -np.inf])
            assert stats.chisquare(counts[0], COUNT * probabilities).pvalue > 1e-4
            assert stats.chi2_contingency(counts).pvalue > 1e-4


SELECTORS = [
    jax.jit(draw.select_actions) for draw in get_samplers(OneStep(None, None, "inverse_cdf"))
]


@given(st.integers(0, 2**31 - 1), st.floats(0.02, 1))
def test_inverse_cdf_never_selects_illegal_action(seed, legal_fraction):
    rng = np.random.default_rng(seed)
    legal = rng.random((64, 70)) < legal_fraction
    legal[np.arange(64), rng.integers(70, size=64)] = True
    logits = np.where(legal, rng.normal(0, 8, legal.shape), -np.inf)
    uniforms = rng.choice([0, 0.5, 1 - 2**-23, 1 - 2**-24], 64)
    for select_actions, weights in zip(SELECTORS, (logits, np.exp(logits)), strict=True):
        actions = np.asarray(select_actions(uniforms, weights))
        assert actions.min() >= 0 and legal[np.arange(64), actions].all()


def test_late_underflow_gives_same_game():
    problem = type("InverseCDF", (PlainKnapsack,), {"draw": "inverse_cdf"})()
    policy = np.linspace(-1, 1, 8)
    plain, _ = scored_playouts(problem, KEY, policy, count=500)
    shifted, _ = scored_playouts(problem, KEY, policy + np.repeat([0, -256], 4), count=500)
    assert len(np.unique(plain.moves, axis=0)) > 20
    assert np.mean(np.all(plain.moves == shifted.moves, axis=1)) > 0.99


def test_adapt_with_policy_rows_and_code_bias_matches_gradient():
    rng = np.random.default_rng(1)
    legal, (policy, bias) = np.array([[1, 1, 0], [1, 1, 1]], bool), rng.normal(size=(2, 6))

    def log_probability(policy):
        logits = jnp.where(legal, (policy / 0.5 + bias).reshape(2, 3), -jnp.inf)
        return jax.nn.log_softmax(logits)[np.arange(2), np.array([1, 2])].sum()

    problem = OneStep(jnp.array(legal), jnp.array(bias), "categorical")
    expected = policy + 0.7 * jax.jit(jax.grad(log_probability))(policy)
    np.testing.assert_allclose(adapt(problem, policy, np.array([1, 2]), 0.7, 0.5), expected, 1e-5)


def test_playout_and_adapt_span_several_blocks():
    problem, heads = Coins(), 0.99
    policy = np.log([1 - heads, heads])
    games, scores = scored_playouts(problem, KEY, policy, count=4000)
    np.testing.assert_array_equal(scores, np.sum(np.asarray(games.moves) >= 0, axis=1))
    for tosses in 1, 43, 44, 45, 88, 129:
        survival_test = stats.binomtest(
            int(np.sum(np.asarray(scores) > tosses)), 4000, heads**tosses
        )
        assert survival_test.pvalue > 1e-4
    moves = np.r_[np.ones(99, int), 0, np.full(31, -1)]
    np.testing.assert_allclose(adapt(problem, np.zeros(2), moves), [-49, 49])


def test_unknown_draw_raises():
    with pytest.raises(ValueError, match="inverse_cdf"):
        playout(type("Faulty", (Coins,), {"draw": "gumbel"})(), KEY, np.zeros(2))


@pytest.mark.optimised
@pytest.mark.parametrize("shape", [(1, 46), (30, 2)])
def test_categorical_draw_equals_that_of_jax(shape):
    logits = jnp.where(jnp.arange(shape[1])[None] == 3, -jnp.inf, jax.random.normal(KEY, shape))
    actual, expected = (
        jax.jit(jax.vmap(draw, (0, None)))(jax.random.split(KEY, 500), logits)
        for draw in (draw_categorical, jax.random.categorical)
    )
    np.testing.assert_array_equal(actual, expected)
