import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from tests.nested import knapsack
from tests.nested.knapsack import Knapsack
from tests.statistics import assert_same_mean

KEYS = jax.random.split(jax.random.key(0), 1500)


def run_reference_nmcs(rng, level, packed=()):
    """A game and the playouts that it took, by the published recursion after a first playout."""
    best, played = packed, 1
    while options := knapsack.compute_probabilities(np.zeros(8), best):
        best = (*best, rng.choice(list(options), p=list(options.values())))
    while level and len(packed) < len(best):
        result = [
            run_reference_nmcs(rng, level - 1, (*packed, i))
            for i in knapsack.get_legal_items(packed)
        ]
        played += sum(count for _, count in result)
        best = max([game for game, _ in result] + [best], key=knapsack.compute_value)
        packed = best[: len(packed) + 1]
    return best, played


@pytest.mark.parametrize("level", [0, 1, 2])
def test_scores_and_playout_counts_match_sequential_reference(level):
    result = jax.device_get(jax.vmap(lambda key: jaxmc.nmcs(key, Knapsack(), level))(KEYS))
    rng = np.random.default_rng(0)
    games, counts = zip(*(run_reference_nmcs(rng, level) for _ in range(400)), strict=True)
    assert_same_mean(result.score, [knapsack.compute_value(game) for game in games])
    assert_same_mean(result.playouts, counts)
    assert {knapsack.unpad_moves(moves) for moves in result.moves} <= set(knapsack.list_games())
    np.testing.assert_array_equal(
        result.score, [knapsack.compute_value(knapsack.unpad_moves(m)) for m in result.moves]
    )
    np.testing.assert_array_equal(result.history[:, -1], result.score)


def test_decisions_of_one_step_are_searched_in_order_within_size_limit():
    values, batches = jnp.array([3.0, -1, 2, 5, -4, 1]), set()

    def scorer(masks):
        batches.add(masks.shape)
        return masks @ values

    problem = jaxmc.FeatureSubsets(scorer, n_features=6, max_features=2)
    result = jax.vmap(lambda key: jaxmc.nmcs(key, problem, level=1))(KEYS[:200])
    masks = np.asarray(problem.mask(result.moves))
    assert batches == {(1, 6), (2, 6)} and np.all(result.playouts == 1 + 2 * 6)
    assert set(masks.sum(axis=1)) <= {1, 2}
    np.testing.assert_array_equal(result.score, masks @ np.asarray(values))
    assert result.score.max() == 8


def test_failure_gives_status():
    result = jaxmc.nmcs(KEYS[0], Knapsack(jnp.full(5, jnp.nan)), level=0)
    assert result.status == jaxmc.Status.NO_SCORE and np.isnan(result.score)
