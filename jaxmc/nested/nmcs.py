"""Nested Monte-Carlo Search (Cazenave 2009). The games of each level run as lanes of a batch."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc._validation import as_count
from jaxmc.nested.best_sequence import (
    BestSequence,
    SearchResult,
    build_result,
    keep_better,
    select_best,
)
from jaxmc.nested.compilation import jit_over_problem, match_varying_axes
from jaxmc.nested.logits import make_logits_function
from jaxmc.nested.playout import Opening, Playout, mask_scores, play_unless_ended, playout
from jaxmc.nested.problem import (
    NO_MOVE,
    Problem,
    check_members,
    compute_scores,
    get_min_score,
    get_move_shape,
    get_root,
)
from jaxmc.status import report_failure

_MAX_LEVEL = 5  # each level compiles its own playout
_MAX_LANES = 128  # unless a decision has more actions


class _SharedState(NamedTuple):
    """The state that every playout updates, at any level."""

    key: jax.Array
    playout_count: jax.Array
    not_finite: jax.Array


def nmcs(key: jax.Array, problem: Problem, level: int = 2) -> SearchResult:
    """Run Nested Monte-Carlo Search (Cazenave 2009), which learns no policy.

    Level 0 is a playout, uniform unless the problem has a bias. A higher level runs the level
    below after each legal move, keeps the best whole sequence, plays that sequence's next move,
    and repeats. The decisions of one step count as consecutive moves.

    Args:
        key: A PRNG key.
        problem: The game.
        level: The depth of nesting, from 0 to 5.

    Returns:
        The best sequence and its score. `history` has one entry per move, and `policy` is zero.
    """
    check_members(problem)
    level = as_count("level", level, minimum=0, maximum=_MAX_LEVEL)
    search_result = _nmcs(problem, key, level=level)
    report_failure(search_result.status)
    return search_result


def _get_batch_size(lane_count: int, action_count: int) -> int:
    return min(lane_count * action_count, max(_MAX_LANES, action_count))


def _get_batch_sizes(problem: Problem, key: jax.Array, *, level: int) -> set[int]:
    action_count = get_move_shape(problem)[1]
    return set(itertools.accumulate([action_count] * level, _get_batch_size, initial=1))


@jit_over_problem("level", get_batch_sizes=_get_batch_sizes)
def _nmcs(problem: Problem, key: jax.Array, *, level: int) -> SearchResult:
    root = jax.tree.map(lambda leaf: leaf[None], get_root(problem))
    no_moves = jnp.full((1, problem.max_steps * get_move_shape(problem)[0]), NO_MOVE, jnp.int32)
    shared, opening = (
        _SharedState(key, jnp.zeros((), int), jnp.array(False)),
        Opening(root, 0, no_moves),
    )
    best, shared, history = _search_level(problem, level, shared, opening, 0, jnp.ones(1, bool))
    history, policy = jax.lax.cummax(history[0]), jnp.zeros(problem.num_codes)
    return build_result(select_best(best), history, policy, shared.playout_count, shared.not_finite)


def _search_level(
    problem: Problem,
    level: int,
    shared: _SharedState,
    opening: Opening,
    prefix_length: ArrayLike,
    is_active: jax.Array,
) -> tuple[BestSequence, _SharedState, jax.Array]:
    """Return each lane's best game that extends its prefix, and its best score at each move."""
    # A first playout gives every lane a sequence to follow, and scores lanes that are terminal.
    best, shared = _run_playouts(problem, shared, opening, is_active)
    if level == 0:
        return best, shared, best.float_score[:, None]
    decision_count, length = get_move_shape(problem)[0], opening.moves.shape[1]
    get_logits = jax.vmap(make_logits_function(problem, jnp.zeros(problem.num_codes)))

    def has_move(index: Any, best: BestSequence) -> jax.Array:
        return is_active & (index < length) & (best.moves[:, index] != NO_MOVE)

    def choose_move(carry: Any) -> Any:
        index, opening, best, shared, history = carry
        opening = _extend_opening(problem, opening, best.moves, index)
        legal = get_logits(opening.state)[:, index % decision_count] > -jnp.inf
        legal &= has_move(index, best)[:, None]
        best, shared = _search_children(problem, level - 1, shared, opening, index, legal, best)
        return index + 1, opening, best, shared, history.at[:, index].set(best.float_score)

    history = jnp.broadcast_to(best.float_score[:, None], best.moves.shape)
    carry = match_varying_axes((prefix_length, opening, best, shared, history))
    return jax.lax.while_loop(lambda carry: has_move(carry[0], carry[2]).any(), choose_move, carry)[
        2:
    ]


def _run_playouts(
    problem: Problem, shared: _SharedState, opening: Opening, is_active: jax.Array
) -> tuple[BestSequence, _SharedState]:
    def play_lane(key: jax.Array, state: Any, moves: jax.Array) -> Playout:
        policy = jnp.zeros(problem.num_codes)
        return playout(problem, key, policy, Opening(state, opening.step, moves))

    keys = jax.random.split(shared.key, 1 + len(is_active))
    games = jax.vmap(play_lane)(keys[1:], opening.state, opening.moves)
    scores, valid = mask_scores(games, compute_scores(problem, games.state, len(is_active)))
    not_finite = shared.not_finite | games.not_finite.any()
    shared = _SharedState(keys[0], shared.playout_count + is_active.sum(), not_finite)
    return BestSequence(scores, games.moves, valid), shared


def _extend_opening(
    problem: Problem, opening: Opening, moves: jax.Array, index: jax.Array
) -> Opening:
    """Return the openings `moves[:, :index]`, which are at most one step longer than `opening`."""
    decision_count = get_move_shape(problem)[0]
    step = index // decision_count
    actions = moves.reshape(len(moves), -1, decision_count)[:, opening.step]
    actions = jnp.where(step > opening.step, actions, NO_MOVE)
    state = jax.vmap(lambda *lane: play_unless_ended(problem, *lane))(opening.state, actions)
    return Opening(state, step, jnp.where(jnp.arange(moves.shape[1])[None] < index, moves, NO_MOVE))


def _search_children(
    problem: Problem,
    level: int,
    shared: _SharedState,
    opening: Opening,
    index: jax.Array,
    legal: jax.Array,
    best: BestSequence,
) -> tuple[BestSequence, _SharedState]:
    """Search after each `[lanes, actions]` legal move, in batches, and keep each lane's best."""
    lane_count, action_count = legal.shape
    batch_size = _get_batch_size(lane_count, action_count)
    (children,) = jnp.nonzero(legal.ravel(), size=legal.size + batch_size, fill_value=-1)

    def search_batch(batch_index: jax.Array, carry: Any) -> tuple[BestSequence, _SharedState]:
        best, shared = carry
        batch = jax.lax.dynamic_slice_in_dim(children, batch_index * batch_size, batch_size)
        is_active = batch >= 0
        parent, action = jnp.divmod(jnp.where(is_active, batch, batch[0]), action_count)
        state = jax.tree.map(lambda leaf: leaf[parent], opening.state)
        moves = opening.moves[parent].at[:, index].set(action.astype(jnp.int32))
        child_opening = Opening(state, opening.step, moves)
        results, shared, _ = _search_level(
            problem, level, shared, child_opening, index + 1, is_active
        )

        def select_best_child(lane: jax.Array) -> BestSequence:
            is_child = is_active & (parent == lane)
            scores = jnp.where(is_child, results.score, get_min_score(results.score.dtype))
            return select_best(BestSequence(scores, results.moves, is_child & results.valid))

        candidates = jax.vmap(select_best_child)(jnp.arange(lane_count))
        return jax.vmap(keep_better)(best, candidates), shared

    return jax.lax.fori_loop(0, -(-legal.sum() // batch_size), search_batch, (best, shared))
