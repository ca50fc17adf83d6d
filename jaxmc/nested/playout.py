"""The playout: one game whose moves are drawn from a policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc.nested.compilation import jit_over_problem, match_varying_axes
from jaxmc.nested.logits import make_logits_function
from jaxmc.nested.problem import (
    NO_MOVE,
    Problem,
    as_policy,
    compute_scores,
    get_min_score,
    get_move_shape,
    get_moves,
    get_root,
    is_done,
    play_actions,
)
from jaxmc.nested.sampling import ActionSampler, can_draw, get_samplers


class _PlayoutConfig(NamedTuple):
    """Steps between tests for the end of a game. They also determine which keys the steps use."""

    block_steps: int = 64  # heuristic: a test per step would stall a GPU
    opening_block_steps: int = 6  # heuristic: a game continued by NMCS is often near its end


CONFIG = _PlayoutConfig()


class Playout(NamedTuple):
    """One game."""

    state: Any  # the final state
    moves: jax.Array  # [max_steps * decisions] the actions in order, then -1
    done: jax.Array  # false if no move was legal, or if max_steps was too small
    not_finite: jax.Array  # a NaN logit, a code outside the policy, or an illegal custom draw


class Opening(NamedTuple):
    """A fixed prefix of a game, from which `playout` continues."""

    state: Any  # after `step` steps
    step: ArrayLike
    moves: jax.Array  # [max_steps * decisions] the fixed actions, then -1; may end inside a step


@jit_over_problem()
def playout(
    problem: Problem, key: jax.Array, policy: ArrayLike, opening: Opening | None = None
) -> Playout:
    """Play one game, drawing each legal move with probability ∝ `exp(policy[code] + bias)`.

    Args:
        problem: The game.
        key: A PRNG key.
        policy: `[num_codes]` weights.
        opening: The prefix to continue. By default the game starts at the root.
    """
    weights = as_policy(problem, policy)
    sampler, fast_sampler = get_samplers(problem)
    if fast_sampler is None or opening is not None:
        return _play_game(problem, key, weights, opening, sampler)[0]

    # If the fast sampler fails, the other plays the same game from the same key.
    def replay_game(attempt: tuple[Playout, jax.Array]) -> tuple[Playout, jax.Array]:
        failed = attempt[1]
        key_data = jax.random.key_data(key) * failed  # else XLA hoists the game out of the loop
        same_key = jax.random.wrap_key_data(key_data, impl=jax.random.key_impl(key))
        return _play_game(problem, same_key, weights, None, sampler)[0], ~failed

    # Under vmap a cond runs both branches, but a loop is skipped unless some lane needs it.
    attempt = _play_game(problem, key, weights, None, fast_sampler)
    return jax.lax.while_loop(lambda attempt: attempt[1], replay_game, attempt)[0]


def draw_playouts(problem: Problem, key: jax.Array, policy: ArrayLike, count: int) -> Playout:
    """Play `count` independent games from one policy, as one `vmap`."""
    return jax.vmap(lambda key: playout(problem, key, policy))(jax.random.split(key, count))


@jit_over_problem("count", get_batch_sizes=lambda *_, count, **__: [count])
def scored_playouts(
    problem: Problem, key: jax.Array, policy: ArrayLike, *, count: int
) -> tuple[Playout, jax.Array]:
    """Return `count` playouts and their `[count]` scores, the dtype's minimum where invalid."""
    games = draw_playouts(problem, key, policy, count)
    return games, mask_scores(games, compute_scores(problem, games.state, count))[0]


def mask_scores(games: Playout, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the scores, with the dtype's minimum where invalid, and which are valid.

    A score is invalid if its game is unfinished, or if it is NaN or a signed dtype's minimum.
    """
    minimum = get_min_score(scores.dtype)
    valid = games.done & ((scores > minimum) | jnp.issubdtype(scores.dtype, jnp.unsignedinteger))
    return jnp.where(valid, scores, minimum), valid


def play_unless_ended(problem: Problem, state: Any, actions: jax.Array) -> Any:
    """Return the state after `actions`, or `state` if they are -1."""
    next_state = play_actions(problem, state, jnp.maximum(actions, 0))
    return jax.tree.map(lambda *both: jnp.where(actions[0] != NO_MOVE, *both), next_state, state)


def get_block_size(problem: Problem, max_size: int) -> int:
    """Return the size, at most `max_size`, that splits `max_steps` into equal blocks."""
    block_count = -(-problem.max_steps // max_size)
    return -(-problem.max_steps // block_count)


def run_blocks[Carry](
    problem: Problem,
    block_size: int,
    run_block: Callable[[ArrayLike, Carry], tuple[Carry, jax.Array]],
    carry: Carry,
    first_step: ArrayLike = 0,
) -> Carry:
    """Repeat `carry, is_running = run_block(step, carry)` every `block_size` steps of a game.

    A test at every step would stall a GPU, and under `vmap` would select over the whole carry.
    """
    if block_size == problem.max_steps:
        return run_block(first_step, carry)[0]
    return jax.lax.while_loop(
        lambda loop: loop[2] & (loop[0] < problem.max_steps),
        lambda loop: (loop[0] + block_size, *run_block(loop[0], loop[1])),
        match_varying_axes((jnp.asarray(first_step, int), carry, jnp.array(True))),
    )[1]


def _play_game(
    problem: Problem,
    key: jax.Array,
    policy: jax.Array,
    opening: Opening | None,
    sampler: ActionSampler,
) -> tuple[Playout, jax.Array]:
    """Return a game, and whether `sampler` failed at a state that has a legal move."""
    decision_count, action_count = get_move_shape(problem)
    size = get_block_size(
        problem, CONFIG.block_steps if opening is None else CONFIG.opening_block_steps
    )
    first_state, first_step, fixed_moves = opening or (get_root(problem), 0, None)
    get_weights = sampler.make_weights(problem, policy)
    has_custom_draw = callable(getattr(problem, "draw", None))

    # Each step plays the previous step's actions, then draws. In the other order, XLA copies the
    # whole draw into the update of every field of the state.
    def run_step(previous: tuple[Any, jax.Array], inputs: Any) -> tuple[Any, jax.Array]:
        state, (noise, step, fixed) = play_unless_ended(problem, *previous), inputs
        all_actions = jnp.arange(action_count)[None]
        allowed = (fixed[:, None] == NO_MOVE) | (fixed[:, None] == all_actions)
        actions = sampler.select_actions(noise, get_weights(state, opening is None or allowed))
        if has_custom_draw:
            legal = jnp.asarray(get_moves(problem, state).legal)
            is_legal = (legal & (actions[:, None] == all_actions)).any(axis=1)
            actions = jnp.where(is_legal, actions, NO_MOVE)
        is_running = (step < problem.max_steps) & ~is_done(problem, state)
        actions = jnp.where(is_running & jnp.all(actions != NO_MOVE), actions, NO_MOVE)
        return (state, actions), previous[1]

    def run_block(step: ArrayLike, game: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, moves = game
        block_key = key if size == problem.max_steps else jax.random.fold_in(key, step)
        fixed = jax.lax.dynamic_slice_in_dim(moves, step, size)
        inputs = sampler.draw_noise(block_key, size, decision_count), step + jnp.arange(size), fixed
        carry = match_varying_axes((state, jnp.full(decision_count, NO_MOVE, jnp.int32)))
        (state, last), earlier = jax.lax.scan(run_step, carry, inputs)
        state, actions = play_unless_ended(problem, state, last), jnp.vstack([earlier[1:], last])
        moves = jax.lax.dynamic_update_slice_in_dim(moves, actions, step, axis=0)
        return (state, moves), (last[0] != NO_MOVE) & ~is_done(problem, state)

    # The last block may extend past max_steps.
    moves = jnp.full((problem.max_steps + size, decision_count), NO_MOVE, jnp.int32)
    if fixed_moves is not None:
        moves = moves.at[: problem.max_steps].set(fixed_moves.reshape(-1, decision_count))
    game = match_varying_axes((first_state, moves), problem, key, policy)
    state, moves = run_blocks(problem, size, run_block, game, first_step)

    # A game stops at the first state from which it cannot continue, so that state has the cause.
    done, logits = is_done(problem, state), make_logits_function(problem, policy)(state)
    is_blocked = ~done & (moves[problem.max_steps - 1, 0] == NO_MOVE)
    sampler_failed = is_blocked & can_draw(logits)
    not_finite = (is_blocked & ~jnp.all(logits < jnp.inf)) | (sampler_failed & has_custom_draw)
    return Playout(state, moves[: problem.max_steps].ravel(), done, not_finite), sampler_failed
