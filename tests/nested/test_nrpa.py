import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Status, nested
from tests.nested import knapsack
from tests.nested.knapsack import Knapsack, PlainKnapsack

KEY = jax.random.key(1)
INITIAL_POLICY = np.linspace(-0.5, 0.5, 8)
SMALL_SETTINGS = {"level": 3, "iterations": 3, "playouts": 4}


def run_reference_nrpa(key, depth, iterations, batch, alpha, temperature=1.0, repetitions=None):
    """The published recursion. Only the batches of playouts come from the library."""
    played = 0

    def search(level, policy):
        nonlocal key, played
        if level == 0:
            key, batch_key = jax.random.split(key)
            drawn, _ = nested.scored_playouts(
                Knapsack(), batch_key, policy / temperature, count=batch
            )
            played += batch
            game = max(
                map(knapsack.unpad_moves, np.asarray(drawn.moves)), key=knapsack.compute_value
            )
            return game, policy, [knapsack.compute_value(game)]
        best, best_score, history, repeats = None, -np.inf, [], 0
        for _ in range(iterations):
            game, _, _ = search(level - 1, policy.copy())
            repeats = 0 if knapsack.compute_value(game) > best_score else repeats
            repeats += knapsack.compute_value(game) == best_score
            if knapsack.compute_value(game) >= best_score:
                best, best_score = game, knapsack.compute_value(game)
            tempered = policy / temperature
            policy = (
                policy
                + (knapsack.adapt_sequentially(tempered, best, alpha) - tempered) / temperature
            )
            history.append(best_score)
            if repeats == repetitions:
                break
        return best, policy, history

    return *search(depth, INITIAL_POLICY), played


def assert_same_bits(left, right):
    jax.tree.map(np.testing.assert_array_equal, left, right)


@pytest.mark.parametrize(
    ("search", "settings", "depth", "batch", "playouts"),
    [
        (jaxmc.nrpa, {"level": 0}, 0, 1, 1),
        (jaxmc.nrpa, {"level": 1}, 1, 1, 3),
        (jaxmc.nrpa, {"level": 3}, 3, 1, 27),
        (jaxmc.stabilized_nrpa, {"level": 0, "playouts": 4}, 0, 1, 1),
        (jaxmc.stabilized_nrpa, {"level": 1, "playouts": 4}, 0, 4, 4),
        (jaxmc.stabilized_nrpa, {"level": 3, "playouts": 4}, 2, 4, 36),
    ],
)
def test_level_stack_matches_recursive_reference(search, settings, depth, batch, playouts):
    for key in jax.random.split(KEY, 8):
        result = search(key, Knapsack(), iterations=3, alpha=0.6, policy=INITIAL_POLICY, **settings)
        game, policy, history, played = run_reference_nrpa(key, depth, 3, batch, 0.6)
        assert result.status == Status.OK
        assert result.playouts == played == playouts
        assert result.score == knapsack.compute_value(game)
        np.testing.assert_array_equal(result.moves, knapsack.pad_moves(game))
        np.testing.assert_array_equal(result.history, history)
        np.testing.assert_allclose(result.policy, policy, atol=1e-5)


@pytest.mark.parametrize("settings", [{"temperature": 1.7}, {"repetitions": 1}])
def test_temperature_and_repetitions_match_recursive_reference(settings):
    for key in jax.random.split(KEY, 8):
        result = jaxmc.stabilized_nrpa(
            key, Knapsack(), **SMALL_SETTINGS, policy=INITIAL_POLICY, **settings
        )
        game, policy, history, played = run_reference_nrpa(key, 2, 3, 4, 1.0, **settings)
        assert (knapsack.unpad_moves(result.moves), result.playouts) == (game, played)
        np.testing.assert_array_equal(result.history, history + [np.nan] * (3 - len(history)))
        np.testing.assert_allclose(result.policy, policy, atol=1e-5)


def test_negative_scores_are_kept_and_adapted_to():
    # A best score that starts at plus infinity, or at zero, would keep nothing.
    values = [-value for value in knapsack.VALUES]
    result = jaxmc.stabilized_nrpa(KEY, Knapsack(jnp.array(values)), **SMALL_SETTINGS)
    game = knapsack.unpad_moves(result.moves)
    assert result.score == knapsack.compute_value(game, values) < 0
    adapted_policy = np.asarray(result.policy)
    assert knapsack.compute_probability(adapted_policy, game) > 2 * knapsack.compute_probability(
        np.zeros(8), game
    )


def test_initial_policy_determines_moves():
    policy = jnp.array([0.0, 0, 0, 50, 0, 50, 0, 0])
    result = jaxmc.stabilized_nrpa(KEY, Knapsack(), **SMALL_SETTINGS, policy=policy)
    assert knapsack.unpad_moves(result.moves) == (3, 1)


def test_chunked_steps_equal_single_call():
    problem = Knapsack()
    expected = jaxmc.stabilized_nrpa(KEY, problem, **SMALL_SETTINGS)
    state = nested.step(problem, nested.init_stabilized_nrpa(KEY, problem, **SMALL_SETTINGS))
    partial = nested.result(state)
    assert partial.playouts == 4 and partial.status == Status.OK
    np.testing.assert_array_equal(partial.history, [partial.score, np.nan, np.nan])
    for steps in (0, 2, 3, 100):
        state = nested.advance(problem, state, steps)
    assert_same_bits(nested.result(state), expected)


def test_equal_keys_give_equal_bits_under_jit_vmap_and_shard_map():
    def search(key, problem, alpha):
        return jaxmc.stabilized_nrpa(key, problem, **SMALL_SETTINGS, alpha=alpha)

    keys, alphas = jax.random.split(KEY, 3), jnp.array([0.1, 1.0, jnp.nan])
    problems = [Knapsack(jnp.roll(jnp.array(knapsack.VALUES), shift)) for shift in range(3)]
    mesh = jax.sharding.Mesh(jax.devices()[:1], "lanes")
    lanes = jax.P("lanes")
    batched = jax.jit(jax.shard_map(jax.vmap(search), mesh=mesh, in_specs=lanes, out_specs=lanes))
    arguments = keys, Knapsack(jnp.stack([problem.values for problem in problems])), alphas
    batched_result = jax.device_get(batched(*arguments))
    assert_same_bits(batched(*arguments), batched_result)
    assert batched_result.status.tolist() == [Status.OK, Status.OK, Status.NOT_FINITE]
    for lane in range(3):
        single_result = search(keys[lane], problems[lane], alphas[lane])
        assert_same_bits(single_result, search(keys[lane], problems[lane], alphas[lane]))
        np.testing.assert_array_equal(batched_result.moves[lane], single_result.moves)
        np.testing.assert_allclose(batched_result.policy[lane], single_result.policy, atol=1e-5)


def test_program_size_is_independent_of_iterations_and_level():
    def count_equations(level, iterations):
        program = jax.make_jaxpr(lambda key: jaxmc.nrpa(key, Knapsack(), level, iterations))(KEY)
        return str(program).count(" = ")

    assert count_equations(2, 3) == count_equations(2, 10_000)
    assert count_equations(6, 3) < 1.1 * count_equations(2, 3)


@pytest.mark.parametrize(
    ("problem", "settings", "status"),
    [
        (Knapsack(), {"alpha": np.inf}, Status.NOT_FINITE),
        (Knapsack(), {"policy": np.r_[np.nan, np.zeros(7)]}, Status.NOT_FINITE),
        (Knapsack(np.full(5, np.nan, np.float32)), {}, Status.NO_SCORE),
        (Knapsack(np.full(5, -np.inf, np.float32)), {}, Status.NO_SCORE),
    ],
)
def test_failure_gives_status_and_masked_result(problem, settings, status):
    result = jaxmc.stabilized_nrpa(KEY, problem, **SMALL_SETTINGS, **settings)
    assert result.status == status
    assert (
        np.isnan(result.score) and np.isnan(result.history).all() and np.isnan(result.policy).all()
    )
    assert (result.moves == -1).all()


@pytest.mark.parametrize(
    ("overrides", "status"),
    [({"num_codes": 7}, Status.NOT_FINITE), ({"max_steps": 1}, Status.NO_SCORE)],
)
def test_invalid_code_or_unfinished_game_gives_status(overrides, status):
    problem = type("Faulty", (PlainKnapsack,), overrides)()
    assert jaxmc.nrpa(KEY, problem, level=1, iterations=8).status == status


def test_nan_scores_rank_last():
    values = jnp.array(knapsack.VALUES).at[3].set(jnp.nan)
    result = jaxmc.stabilized_nrpa(KEY, Knapsack(values), **SMALL_SETTINGS)
    assert result.status == Status.OK
    assert result.score == knapsack.compute_value(knapsack.unpad_moves(result.moves))
    assert 3 not in result.moves


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"level": -1}, ValueError, "level must be at least 0"),
        ({"level": 1.5}, TypeError, "level must be a Python int"),
        ({"iterations": 0}, ValueError, "iterations must be at least 1"),
        ({"playouts": 0}, ValueError, "playouts must be at least 1"),
        ({"alpha": [0.1, 0.2]}, ValueError, "alpha must be a scalar"),
        ({"policy": np.zeros((4, 2))}, ValueError, "one weight per code"),
        ({"temperature": 0}, ValueError, "temperature must be positive"),
        ({"repetitions": 0}, ValueError, "repetitions must be at least 1"),
        ({"level": 7}, ValueError, "above the int32 maximum"),
    ],
)
def test_invalid_settings_raise(settings, error, message):
    with pytest.raises(error, match=message):
        jaxmc.stabilized_nrpa(KEY, Knapsack(), **settings)


def test_non_problem_raises():
    assert isinstance(PlainKnapsack(), jaxmc.Problem)
    with pytest.raises(TypeError, match="lacks num_codes"):
        jaxmc.nrpa(KEY, "knapsack")


@pytest.mark.parametrize("scores", [1.0, np.ones(1), np.ones((4, 1))])
def test_absorb_requires_one_score_per_game(scores):
    state = nested.init_stabilized_nrpa(KEY, Knapsack(), **SMALL_SETTINGS)
    with pytest.raises(ValueError, match=r"shape \(4,\)"):
        nested.absorb(Knapsack(), state, nested.propose(Knapsack(), state), scores)


@pytest.mark.optimised
@pytest.mark.parametrize("search", [jaxmc.nrpa, jaxmc.stabilized_nrpa])
def test_default_search_beats_same_search_without_adapt(search):
    problem = jaxmc.FeatureSubsets(lambda masks: masks.sum(axis=1), n_features=40)
    # Without Adapt, 10,000 playouts keep 37 of 40 columns with a probability of 1e-4.
    assert search(KEY, problem).score == 40
    assert search(KEY, problem, alpha=0.0).score < 37
