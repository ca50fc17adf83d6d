from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.nested import Moves, adapt, playout, scored_playouts
from tests.nested import knapsack
from tests.nested.knapsack import Knapsack, PlainKnapsack

KEY = jax.random.key(0)
POLICY = np.linspace(-0.8, 0.8, 8)[[3, 0, 6, 1, 7, 2, 5, 4]]
policies = st.lists(st.floats(-5, 5, width=32), min_size=8, max_size=8).map(np.array)


def test_playouts_follow_softmax_over_legal_moves():
    count = 20_000
    played, scores = scored_playouts(Knapsack(), KEY, POLICY, count=count)
    games = [knapsack.unpad_moves(moves) for moves in np.asarray(played.moves)]
    counts = Counter(games)
    assert set(counts) == set(knapsack.list_games())
    assert len({len(game) for game in counts}) > 1
    for game in knapsack.list_games():
        p = knapsack.compute_probability(POLICY, game)
        assert abs(counts[game] / count - p) < 4.5 * np.sqrt(p * (1 - p) / count)
    # Terminal states absorb: steps after the end add nothing to the score.
    np.testing.assert_array_equal(scores, [knapsack.compute_value(game) for game in games])


@pytest.mark.parametrize("game", [(3, 1), (0, 4, 2)])
def test_adapt_is_gradient_step_on_log_probability(game):
    gradient = jax.jit(jax.grad(lambda p: jnp.log(knapsack.compute_probability(p, game, jnp.exp))))(
        POLICY
    )
    new = adapt(Knapsack(), POLICY, knapsack.pad_moves(game), 0.7)
    np.testing.assert_allclose(new, POLICY + 0.7 * gradient, atol=1e-5)
    # The misprinted Adapt, which takes from the played move alone, changes nothing.
    assert knapsack.compute_probability(np.asarray(new), game) > 1.5 * knapsack.compute_probability(
        POLICY, game
    )


@given(policies, st.sampled_from(knapsack.list_games()), st.floats(0, 3, width=32))
def test_adapt_matches_sequential_rule_and_preserves_sum(policy, game, alpha):
    new = adapt(Knapsack(), policy, knapsack.pad_moves(game), alpha)
    np.testing.assert_allclose(new, knapsack.adapt_sequentially(policy, game, alpha), atol=1e-4)
    assert np.sum(new) == pytest.approx(policy.sum(), abs=1e-4)


@given(policies, st.integers(0, 2**31 - 1))
def test_playout_is_complete_legal_game(policy, seed):
    game = playout(Knapsack(), jax.random.key(seed), 100 * policy)
    assert knapsack.unpad_moves(game.moves) in knapsack.list_games()
    assert game.done and not game.not_finite


def test_adapt_with_no_moves_is_identity():
    new = adapt(Knapsack(), POLICY, knapsack.pad_moves(()), 0.7)
    np.testing.assert_array_equal(new, POLICY.astype(np.float32))


def test_custom_draw_is_used():
    class Greedy(PlainKnapsack):
        def draw(self, key, logits):
            return logits.argmax(axis=1)

    policy = jnp.array([0.0, 0, 0, 9, 0, 9, 0, 0])
    assert knapsack.unpad_moves(playout(Greedy(), KEY, policy).moves) == (3, 1)


def test_state_with_no_legal_move_ends_playout_without_score():
    class NeverDone(PlainKnapsack):
        def done(self, state):
            return False

        def draw(self, key, logits):
            return logits.argmax(axis=1)

    played, scores = scored_playouts(NeverDone(), KEY, POLICY, count=1)
    assert knapsack.unpad_moves(played.moves[0]) in knapsack.list_games()
    assert scores[0] == -np.inf


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("moves", lambda self, state: Moves(jnp.arange(5)), r"codes\[None\]"),
        ("moves", lambda self, state: Moves(jnp.ones((1, 5))), "integers"),
        ("moves", lambda self, state: Moves(jnp.ones((1, 5), int), jnp.ones(5, bool)), "legal"),
        ("done", lambda self, state: state["taken"], "scalar"),
        ("play", lambda self, state, actions: state | {"value": actions}, "changed a shape"),
        ("score", lambda self, states: states["value"].sum(), "whole batch"),
    ],
)
def test_invalid_shapes_in_problem_raise(method, replacement, message):
    problem = type("Faulty", (PlainKnapsack,), {method: replacement})()
    with pytest.raises(ValueError, match=message):
        scored_playouts(problem, KEY, POLICY, count=3)


def test_invalid_shapes_in_arguments_raise():
    with pytest.raises(ValueError, match="one weight per code"):
        playout(Knapsack(), KEY, jnp.zeros(7))
    with pytest.raises(ValueError, match="padded with -1"):
        adapt(Knapsack(), POLICY, jnp.array([3, 1]))
