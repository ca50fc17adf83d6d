"""`solve`: Stabilized NRPA with restarts, until a time limit, a playout limit or a target."""

import dataclasses
import math
import time
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._validation import as_count
from jaxmc.driver import check_time_limit, drive
from jaxmc.nested.check_problem import check_problem, explain_unfinished_game
from jaxmc.nested.compilation import jit_over_problem, trace_problem
from jaxmc.nested.nrpa import SearchState, absorb, as_parameters, build_state, propose, result
from jaxmc.nested.playout import Playout
from jaxmc.nested.problem import NO_MOVE, Problem, check_members, compute_scores
from jaxmc.status import Status, check


class _SolveConfig(NamedTuple):
    """Levels end on repetitions, so an easy problem restarts often and a hard one stays low."""

    level: int = 4  # heuristic: deep enough that a time limit ends a hard problem first
    iterations: int = 100  # Rosin (2011)
    alpha: float = 1.0  # Rosin (2011)
    repetitions: int = 10  # heuristic


_CONFIG = _SolveConfig()


class Solution(NamedTuple):
    """The result of `solve`."""

    score: jax.Array
    moves: jax.Array  # [max_steps * decisions] the best sequence's actions in order, then -1
    history: np.ndarray  # the best score at each of `seconds`
    seconds: np.ndarray  # since the call, about five entries per second
    policy: jax.Array  # [num_codes] the one that drew the best sequence
    playouts: int
    restarts: int
    status: jax.Array  # always OK, since a failure raises
    stopped: str  # "time_limit", "max_playouts", "target" or "interrupted"


class _SolveState(NamedTuple):
    search: SearchState
    restart_count: jax.Array
    best_policy: jax.Array
    faulty_game: Playout  # the first game with the highest `_get_fault_severity`


def solve(
    key: jax.Array,
    problem: Problem,
    time_limit: float | None = 15.0,
    *,
    max_playouts: int | None = None,
    target: float | None = None,
    playouts: int = 48,
    progress: bool = False,
) -> Solution:
    """Run Stabilized NRPA with restarts, until a limit or Ctrl-C. It cannot be jitted.

    Args:
        key: A PRNG key.
        problem: The game.
        time_limit: In seconds, including compilation. The first batch is always played.
        max_playouts: Rounded up to whole batches. A run's own count repeats that run exactly.
        target: A score at which to stop.
        playouts: The batch size.
        progress: Whether to show the best score on standard error.

    Returns:
        The best sequence, its score, and the reason for stopping. A failure raises.
    """
    start_time = time.monotonic()
    check_members(problem)
    check_time_limit(time_limit)
    batch_size = as_count("playouts", playouts)
    if target is not None and (np.ndim(target) or math.isnan(target)):
        raise ValueError(f"target must be a number or None; got {target!r}.")
    if time_limit is None and max_playouts is None and target is None:
        raise ValueError("solve would never end: time_limit, max_playouts and target are all None.")
    max_steps = None
    if max_playouts is not None:
        max_steps = -(-as_count("max_playouts", max_playouts, maximum=2**63) // batch_size)
    traced = trace_problem(problem, [batch_size])
    parameters = as_parameters(_CONFIG.alpha, 1.0, _CONFIG.repetitions)
    depth, iterations = _CONFIG.level - 1, _CONFIG.iterations
    initial = build_state(
        traced, key, parameters, None, depth=depth, iterations=iterations, batch_size=batch_size
    )
    result(initial)  # compiles now, within the time limit
    history: list[tuple[float, float]] = []

    def should_stop(state: _SolveState) -> bool:
        best, not_finite = jax.device_get((state.search.best, state.search.not_finite))
        score = best.score.item() if best.valid else -math.inf
        history.append((score, time.monotonic() - start_time))
        return bool(not_finite or (best.valid and _reaches_target(best.score, target)))

    try:
        run = drive(
            lambda state, steps: _advance(traced, state, initial, steps),
            _init_state(traced, initial),
            max_steps,
            time_limit=time_limit and max(1e-9, start_time + time_limit - time.monotonic()),
            progress=progress,
            label="Searching",
            describe=lambda state: f"best {state.search.best.score}",
            done=should_stop,
        )
    except jax.errors.JaxRuntimeError:
        check_problem(problem)  # outside jit, a host scorer's exception keeps its type
        raise
    best, faulty_game = result(run.state.search), jax.device_get(run.state.faulty_game)
    if faulty_game.not_finite:
        raise ValueError(explain_unfinished_game(problem, run.state.faulty_game))
    if best.status != Status.OK:
        if run.stopped == "interrupted":
            raise KeyboardInterrupt
        check_problem(problem)  # its message is more specific, if it finds the same fault
        check(best.status)
    if _get_fault_severity(faulty_game):
        reason = explain_unfinished_game(problem, faulty_game)
        warnings.warn(f"Some games got no score, and may have been better. {reason}", stacklevel=2)
    scores, seconds = np.array([*history, (best.score.item(), time.monotonic() - start_time)]).T
    reached = "target" if _reaches_target(best.score, target) else "max_playouts"
    return Solution(
        score=best.score,
        moves=best.moves,
        history=scores,
        seconds=seconds,
        policy=run.state.best_policy,
        playouts=run.steps * batch_size,
        restarts=int(run.state.restart_count),
        status=best.status,
        stopped=reached if run.stopped == "finished" else run.stopped,
    )


def _reaches_target(score: ArrayLike, target: float | None) -> bool:
    """Compare integers exactly, and floats after rounding `target` to the dtype of `score`."""
    if target is None:
        return False
    score, threshold = np.asarray(score), np.asarray(target).item()
    if score.dtype.kind == "f":
        with np.errstate(over="ignore"):
            threshold = score.dtype.type(threshold).item()
    return score.item() >= threshold


def _init_state(problem: Problem, search: SearchState) -> _SolveState:
    shapes = jax.eval_shape(lambda: propose(problem, search))
    game = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), shapes)
    return _SolveState(search, jnp.int32(0), search.levels.policy[0], game._replace(done=np.True_))


@jit_over_problem()
def _advance(
    problem: Problem, state: _SolveState, initial: SearchState, steps: ArrayLike
) -> _SolveState:
    def take_step(_: jax.Array, state: _SolveState) -> _SolveState:
        before, restart_count, best_policy, faulty_game = state
        games = propose(problem, before)
        after = absorb(problem, before, games, compute_scores(problem, games.state, before.batch))
        worst_game = jax.tree.map(lambda leaf: leaf[_get_fault_severity(games).argmax()], games)
        is_worse = _get_fault_severity(worst_game) > _get_fault_severity(faulty_game)
        faulty_game = _select_tree(is_worse, worst_game, faulty_game)
        has_improved = (after.best.score > before.best.score) | ~before.best.valid
        best_policy = jnp.where(has_improved, before.levels.policy[0], best_policy)
        has_ended = after.has_ended(after.levels)[-1]
        after = dataclasses.replace(
            after, levels=_select_tree(has_ended, initial.levels, after.levels)
        )
        return _SolveState(after, restart_count + has_ended, best_policy, faulty_game)

    return jax.lax.fori_loop(0, steps, take_step, state)


def _get_fault_severity(game: Playout) -> jax.Array:
    """Return 2 for an invalid code, bias or draw, 1 for a game truncated by `max_steps`, or 0."""
    return 2 * game.not_finite + (~game.done & (game.moves[..., -1] != NO_MOVE))


def _select_tree[T](condition: jax.Array, if_true: T, if_false: T) -> T:
    return jax.tree.map(lambda *both: jnp.where(condition, *both), if_true, if_false)
