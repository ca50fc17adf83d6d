"""NRPA (Rosin 2011) and Stabilized NRPA (Cazenave, Sevestre and Toulemont 2020).

    NRPA(level, policy):
        if level == 0:
            return the best of a batch of playouts from policy      # propose, select_best
        best = none
        repeat `iterations` times:                                  # _run_iteration
            result = NRPA(level - 1, copy of policy)
            if result.score >= best.score:
                best = result
            policy = Adapt(policy, best.moves)                      # adapt
        return best

NRPA has a batch of one. Stabilized NRPA has a batch of `playouts`, which it calls level 1. Both
take the bias and temperature of GNRPA (Cazenave 2020), and its limited repetitions (2024).

The call stack is the array `SearchState.levels`, so that one `step` plays one batch.
"""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc._validation import as_count, as_non_negative, may_be_positive
from jaxmc.nested.best_sequence import (
    BestSequence,
    SearchResult,
    build_result,
    keep_better,
    select_best,
)
from jaxmc.nested.compilation import jit_over_problem, match_varying_axes, trace_problem
from jaxmc.nested.logits import index_policy, make_logits_function
from jaxmc.nested.playout import (
    CONFIG,
    Playout,
    draw_playouts,
    get_block_size,
    mask_scores,
    play_unless_ended,
    run_blocks,
)
from jaxmc.nested.problem import (
    NO_MOVE,
    Problem,
    as_policy,
    as_scores,
    check_members,
    compute_scores,
    get_move_shape,
    get_moves,
    get_root,
)
from jaxmc.status import report_failure


class LevelState(NamedTuple):
    """The local variables of one call of the recursion."""

    policy: jax.Array  # [num_codes]
    best: BestSequence
    iteration: jax.Array  # the number of results from the level below
    repetitions: jax.Array  # how many of them have equalled the best score since it last rose


class NRPAParameters(NamedTuple):
    """The settings that are traced."""

    alpha: jax.Array
    temperature: jax.Array
    max_repetitions: jax.Array


@pytree_dataclass
class SearchState:
    """The state of NRPA between two steps."""

    key: jax.Array
    settings: NRPAParameters
    levels: LevelState  # stacked on a leading axis, lowest first
    best: BestSequence  # of all playouts, including those that have not reached the top level
    history: jax.Array  # [iterations]
    playouts: jax.Array  # the number played
    not_finite: jax.Array
    batch: int = static_field()  # playouts per step

    @property
    def iterations(self) -> int:
        """The length of each level's loop."""
        return self.history.shape[-1]

    @property
    def total_steps(self) -> int:
        """The number of steps of the whole search, unless levels end on repetitions."""
        return self.iterations ** self.levels.iteration.shape[-1]

    def has_ended(self, level: LevelState) -> jax.Array:
        """Return whether the loop of a level, or of each level in a stack, has ended."""
        has_converged = level.repetitions >= self.settings.max_repetitions
        return (level.iteration >= self.iterations) | has_converged


@jit_over_problem()
def adapt(
    problem: Problem,
    policy: ArrayLike,
    moves: ArrayLike,
    alpha: ArrayLike = 1.0,
    temperature: ArrayLike = 1.0,
) -> jax.Array:
    """Return `policy` after one gradient step on the log-probability of `moves`.

    At each state of the sequence, and for each legal move m,
    `policy[code(m)] += alpha / temperature * ([m was played] - p(m))`,
    where p is the softmax of the logits under the policy before this call.

    Args:
        problem: The game.
        policy: `[num_codes]` weights.
        moves: `[max_steps * decisions]` actions, padded with -1.
        alpha: The step size.
        temperature: Divides the policy in the logits.
    """
    old_policy = as_policy(problem, policy)
    sequence, (decision_count, action_count) = jnp.asarray(moves), get_move_shape(problem)
    if sequence.shape != (problem.max_steps * decision_count,):
        raise ValueError(
            f"moves must have shape ({problem.max_steps * decision_count},), padded with -1; "
            f"got {sequence.shape}."
        )
    size = get_block_size(problem, CONFIG.block_steps)
    get_logits = make_logits_function(problem, old_policy / temperature)
    steps = jnp.pad(
        sequence.reshape(-1, decision_count), ((0, size), (0, 0)), constant_values=NO_MOVE
    )

    def replay_step(state: Any, played: jax.Array) -> tuple[Any, Any]:
        return play_unless_ended(problem, state, played), state

    def compute_gradient(state: Any, played: jax.Array) -> tuple[Any, jax.Array]:
        probabilities = jax.nn.softmax(get_logits(state))
        gradient = jax.nn.one_hot(played, action_count) - probabilities
        gradient = jnp.where(played[0] != NO_MOVE, gradient, 0.0)
        return get_moves(problem, state).codes, gradient / temperature

    def adapt_block(step: ArrayLike, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, new_policy = carry
        played = jax.lax.dynamic_slice_in_dim(steps, step, size)
        state, states = jax.lax.scan(replay_step, state, played)
        codes, gradients = jax.vmap(compute_gradient)(states, played)
        table, index = index_policy(new_policy, codes)
        new_policy = table.at[index].add(alpha * gradients, mode="drop").ravel()
        return (state, new_policy), played[-1, 0] != NO_MOVE

    carry = match_varying_axes(
        (get_root(problem), old_policy), problem, sequence, alpha, temperature
    )
    return run_blocks(problem, size, adapt_block, carry)[1]


@jit_over_problem(get_batch_sizes=lambda problem, state: [state.batch])
def step(problem: Problem, state: SearchState) -> SearchState:
    """Play one batch from the lowest level's policy, and return its best to the levels above."""
    games = propose(problem, state)
    return absorb(problem, state, games, compute_scores(problem, games.state, state.batch))


@jit_over_problem()
def propose(problem: Problem, state: SearchState) -> Playout:
    """The first half of `step`: return its playouts, for a caller that scores them outside JAX."""
    policy = state.levels.policy[0] / state.settings.temperature
    return draw_playouts(problem, jax.random.split(state.key)[1], policy, state.batch)


def absorb(problem: Problem, state: SearchState, games: Playout, scores: ArrayLike) -> SearchState:
    """The second half of `step`: learn from the `[batch]` scores of the games from `propose`."""
    if (shape := np.shape(scores)) != (state.batch,):
        raise ValueError(f"scores must have shape ({state.batch},), one per game; got {shape}.")
    return _absorb(problem, state, games, as_scores(scores))


@jit_over_problem()
def _absorb(problem: Problem, state: SearchState, games: Playout, scores: jax.Array) -> SearchState:
    if scores.dtype != state.best.score.dtype:  # they were computed outside JAX
        levels = state.levels._replace(best=state.levels.best.cast_score(scores.dtype))
        state = dataclasses.replace(state, levels=levels, best=state.best.cast_score(scores.dtype))
    scores, valid = mask_scores(games, scores)
    batch_best = select_best(BestSequence(scores, games.moves, valid))
    best = keep_better(state.best, batch_best)
    return dataclasses.replace(
        state,
        key=jax.random.split(state.key)[0],
        levels=_propagate_best_sequence(problem, state, batch_best),
        best=best,
        history=state.history.at[state.levels.iteration[-1]].set(best.float_score, mode="clip"),
        playouts=state.playouts + state.batch,
        not_finite=state.not_finite | games.not_finite.any(),
    )


def _run_iteration(
    problem: Problem, parameters: NRPAParameters, level: LevelState, candidate: BestSequence
) -> LevelState:
    """The body of a level's loop, given the result of the level below."""
    best = keep_better(level.best, candidate)
    policy = adapt(problem, level.policy, best.moves, parameters.alpha, parameters.temperature)
    is_repetition = (candidate.score == level.best.score) & candidate.valid & level.best.valid
    repetitions = jnp.where(
        candidate.score > level.best.score, 0, level.repetitions + is_repetition
    )
    return LevelState(policy, best, level.iteration + 1, repetitions)


def _propagate_best_sequence(
    problem: Problem, state: SearchState, batch_best: BestSequence
) -> LevelState:
    """Run one iteration of the lowest level, then one of each level whose child has ended."""
    depth = len(state.levels.iteration)

    def has_returned(carry: tuple[jax.Array, LevelState]) -> jax.Array:
        index, level = carry
        return (index < 0) | state.has_ended(level) & (index < depth - 1)

    def resume_parent(carry: tuple[jax.Array, LevelState]) -> tuple[jax.Array, LevelState]:
        index, child = carry
        parent = jax.tree.map(lambda stack: stack[index + 1], state.levels)
        return index + 1, _run_iteration(problem, state.settings, parent, child.best)

    # The batch acts as the level at index -1, so that Adapt is compiled only once.
    batch = match_varying_axes((jnp.int32(-1), _init_level(state.levels.policy[0], batch_best)))
    index, level = jax.lax.while_loop(has_returned, resume_parent, batch)

    def update_stack(stack: jax.Array, current: jax.Array, restarted: jax.Array) -> jax.Array:
        is_below = jnp.expand_dims(jnp.arange(depth) < index, range(1, stack.ndim))
        return jnp.where(is_below, restarted[None], stack).at[index].set(current)

    # The levels that ended restart on a copy of the policy of the level that continues.
    empty = BestSequence.create_empty(len(batch_best.moves), batch_best.score.dtype)
    return jax.tree.map(update_stack, state.levels, level, _init_level(level.policy, empty))


def _init_level(policy: jax.Array, best: BestSequence) -> LevelState:
    return LevelState(policy, best, jnp.int32(0), jnp.int32(0))


@jit_over_problem(get_batch_sizes=lambda problem, state, steps: [state.batch])
def advance(problem: Problem, state: SearchState, steps: ArrayLike) -> SearchState:
    """Take `steps` steps, or as many as remain. `steps` is traced."""

    def is_running(carry: tuple[SearchState, ArrayLike]) -> jax.Array:
        state, step_count = carry
        return ~state.has_ended(state.levels)[-1] & jnp.less(step_count, steps)

    state, _ = jax.lax.while_loop(
        is_running,
        lambda carry: (step(problem, carry[0]), carry[1] + 1),
        (match_varying_axes(state, problem, steps), 0),
    )
    return state


@jax.jit
def result(state: SearchState) -> SearchResult:
    """Return the best sequence so far, at any point of a search."""
    policy = state.levels.policy[-1]
    return build_result(state.best, state.history, policy, state.playouts, state.not_finite)


def nrpa(
    key: jax.Array,
    problem: Problem,
    level: int = 2,
    iterations: int = 100,
    alpha: ArrayLike = 1.0,
    *,
    policy: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    repetitions: int | None = None,
) -> SearchResult:
    """Run Nested Rollout Policy Adaptation (Rosin 2011), in `iterations ** level` playouts.

    Args:
        key: A PRNG key.
        problem: The game.
        level: The depth of nesting. Level 0 is one playout.
        iterations: The length of each level's loop.
        alpha: The step size of Adapt.
        policy: The initial `[num_codes]` weights; zeros by default.
        temperature: A move's logit is `policy[code] / temperature + bias`.
        repetitions: A level ends early once it has found its best score this many more times.

    Returns:
        The best sequence and its score, the final policy, and a status.
    """
    options: dict[str, Any] = {"temperature": temperature, "repetitions": repetitions}
    state = init_nrpa(key, problem, level, iterations, alpha, policy=policy, **options)
    return _run_to_end(problem, state)


def stabilized_nrpa(
    key: jax.Array,
    problem: Problem,
    level: int = 2,
    iterations: int = 100,
    playouts: int = 32,
    alpha: ArrayLike = 1.0,
    *,
    policy: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    repetitions: int | None = None,
) -> SearchResult:
    """Run Stabilized NRPA (Cazenave, Sevestre and Toulemont 2020).

    Level 1 is the best of a batch of `playouts`, with no Adapt, so a level above 0 costs
    `playouts * iterations ** (level - 1)`. The other arguments and the result are those of `nrpa`.
    """
    options: dict[str, Any] = {"temperature": temperature, "repetitions": repetitions}
    state = init_stabilized_nrpa(
        key, problem, level, iterations, playouts, alpha, policy=policy, **options
    )
    return _run_to_end(problem, state)


def _run_to_end(problem: Problem, state: SearchState) -> SearchResult:
    search_result = result(advance(problem, state, state.total_steps))
    report_failure(search_result.status)
    return search_result


def init_nrpa(
    key: jax.Array,
    problem: Problem,
    level: int = 2,
    iterations: int = 100,
    alpha: ArrayLike = 1.0,
    *,
    policy: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    repetitions: int | None = None,
) -> SearchState:
    """Return the state from which `step` or `advance` runs `nrpa` with these arguments."""
    depth = as_count("level", level, minimum=0)
    parameters = as_parameters(alpha, temperature, repetitions)
    return _init_search(key, problem, parameters, policy, depth, iterations, batch_size=1)


def init_stabilized_nrpa(
    key: jax.Array,
    problem: Problem,
    level: int = 2,
    iterations: int = 100,
    playouts: int = 32,
    alpha: ArrayLike = 1.0,
    *,
    policy: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
    repetitions: int | None = None,
) -> SearchState:
    """Return the state from which `step` or `advance` runs `stabilized_nrpa`."""
    level, playouts = as_count("level", level, minimum=0), as_count("playouts", playouts)
    depth, batch_size = (level - 1, playouts) if level else (0, 1)
    parameters = as_parameters(alpha, temperature, repetitions)
    return _init_search(key, problem, parameters, policy, depth, iterations, batch_size)


def as_parameters(
    alpha: ArrayLike, temperature: ArrayLike, repetitions: int | None
) -> NRPAParameters:
    """Validate the traced settings, as far as possible before run time."""
    if jnp.ndim(alpha := jnp.asarray(alpha, float)):
        raise ValueError(f"alpha must be a scalar; got shape {alpha.shape}. Use jax.vmap to sweep.")
    if not may_be_positive(as_non_negative("temperature", temperature)):
        raise ValueError("temperature must be positive; got 0.")
    limit = np.iinfo(np.int32).max if repetitions is None else as_count("repetitions", repetitions)
    return NRPAParameters(alpha, jnp.asarray(temperature, float), jnp.int32(limit))


def _init_search(
    key: jax.Array,
    problem: Problem,
    parameters: NRPAParameters,
    policy: ArrayLike | None,
    depth: int,
    iterations: int,
    batch_size: int,
) -> SearchState:
    check_members(problem)
    iterations = as_count("iterations", iterations)
    total, counter = batch_size * iterations**depth, jnp.iinfo(jnp.result_type(int))
    if total > counter.max:
        raise ValueError(
            f"level and iterations={iterations} require {total:,} playouts, above the "
            f"{counter.dtype} maximum. Reduce either, or enable jax_enable_x64."
        )
    policy = None if policy is None else jnp.asarray(policy, float)
    with contextlib.suppress(Exception):  # `step` reports the error; `absorb` needs no `score`
        problem = trace_problem(problem, [batch_size])
    return build_state(
        problem, key, parameters, policy, depth=depth, iterations=iterations, batch_size=batch_size
    )


@jit_over_problem("depth", "iterations", "batch_size")
def build_state(
    problem: Problem,
    key: jax.Array,
    parameters: NRPAParameters,
    policy: jax.Array | None,
    *,
    depth: int,
    iterations: int,
    batch_size: int,
) -> SearchState:
    """Return the initial state for `depth` adapting levels above batches of playouts."""
    policy = jnp.zeros(problem.num_codes) if policy is None else as_policy(problem, policy)
    scalars = jnp.array([parameters.alpha, jnp.log(parameters.temperature)])
    not_finite = ~(jnp.isfinite(scalars).all() & jnp.isfinite(policy).all())
    if depth == 0:  # a single batch is a level with one iteration and no adaptation
        depth, iterations = 1, 1
        parameters = parameters._replace(alpha=jnp.zeros_like(parameters.alpha))
    length = problem.max_steps * get_move_shape(problem)[0]
    best = BestSequence.create_empty(length, _infer_score_dtype(problem, batch_size))
    return SearchState(
        key=key,
        settings=parameters,
        levels=jax.tree.map(lambda leaf: jnp.stack([leaf] * depth), _init_level(policy, best)),
        best=best,
        history=jnp.full(iterations, jnp.nan, float),
        playouts=jnp.zeros((), int),
        not_finite=not_finite,
        batch=batch_size,
    )


def _infer_score_dtype(problem: Problem, batch_size: int) -> Any:
    """Return the dtype of the scores, or float if they can only be computed outside JAX."""

    def score_roots() -> jax.Array:
        states = jax.vmap(lambda: get_root(problem), axis_size=batch_size)()
        return compute_scores(problem, states, batch_size)

    try:
        return jax.eval_shape(score_roots).dtype
    except Exception:  # `step` reports the error; `absorb` needs no `score`
        return jnp.result_type(float)
