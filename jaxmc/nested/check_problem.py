"""`check_problem`: play random games, and report the first fault in the problem."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._validation import as_count
from jaxmc.nested.compilation import jit_over_problem
from jaxmc.nested.logits import make_logits_function
from jaxmc.nested.playout import Playout, draw_playouts
from jaxmc.nested.problem import (
    NO_MOVE,
    PolicyRow,
    Problem,
    check_members,
    compute_scores,
    get_moves,
    get_root,
    is_done,
)


def check_problem(problem: Problem, key: jax.Array | None = None, *, games: int = 256) -> None:
    """Play `games` random games, and raise if any of them shows a fault in `problem`.

    The `ValueError` or `TypeError` gives the fault, the moves that led to it, and the fix.
    """
    check_members(problem)
    key, count = jax.random.key(0) if key is None else key, as_count("games", games)
    try:
        playouts = _play_random_games(problem, key, count=count)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "The problem uses a state's values in plain Python or NumPy; the error above shows "
            "where. Use jnp.where for `if` and for masks, & and | for `and` and `or`, and "
            "jnp.asarray on each table."
        ) from error
    if np.asarray(is_done(problem, get_root(problem))):
        raise ValueError("problem.done is true at the root, so there is nothing to search.")
    if not np.all(playouts.done):
        # A game stops at its first fault, so its last state shows it.
        game = jax.tree.map(lambda leaf: leaf[np.argmin(playouts.done)], playouts)
        raise ValueError(explain_unfinished_game(problem, game))
    scores = np.asarray(compute_scores(problem, playouts.state, count))
    if (invalid := np.flatnonzero(np.isnan(scores) | (scores == np.inf))).size:
        fault = "NaN" if np.isnan(scores[invalid[0]]) else "plus infinity"
        raise ValueError(
            f"After {_format_moves(playouts.moves[invalid[0]])}, problem.score is {fault}. Look "
            "for a division by zero or the log of a negative number, and give a bad final state "
            "a low, finite score."
        )
    if np.all(scores == -np.inf):
        raise ValueError(
            f"problem.score is minus infinity for all {count} games, which leaves nothing to learn "
            "from. Give a bad final state a finite penalty that grows with its violation."
        )


@jit_over_problem("count", get_batch_sizes=lambda problem, key, count: [count])
def _play_random_games(problem: Problem, key: jax.Array, *, count: int) -> Playout:
    games = draw_playouts(problem, key, jnp.zeros(problem.num_codes), count)
    jax.eval_shape(lambda: compute_scores(problem, games.state, count))
    return games


def explain_unfinished_game(problem: Problem, game: Playout) -> str:
    """Describe the fault that stopped `game`, the moves that led to it, and the fix."""
    return f"After {_format_moves(game.moves)}, {_describe_fault(problem, game)}"


def _describe_fault(problem: Problem, game: Playout) -> str:
    if game.moves[-1] != NO_MOVE:
        return (
            f"the game has not ended, though max_steps is {problem.max_steps}. Raise max_steps, "
            "or make problem.done true by then, for example by counting steps in the state."
        )
    codes, legal, _ = get_moves(problem, game.state)
    if isinstance(codes, PolicyRow):
        codes = np.asarray(codes.index)[:, None] * codes.actions + np.arange(codes.actions)
    codes, legal = np.asarray(codes), np.asarray(legal)
    if (invalid_codes := codes[legal & ((codes < 0) | (codes >= problem.num_codes))]).size:
        return (
            f"a legal move has the code {invalid_codes[0]}, which is out of range: codes run "
            f"from 0 to num_codes - 1 = {problem.num_codes - 1}. Raise num_codes, or correct "
            "problem.moves."
        )
    logits = np.asarray(make_logits_function(problem, jnp.zeros(problem.num_codes))(game.state))
    if not np.all(logits < np.inf):
        return "a legal move has a bias of NaN or plus infinity. Make it finite."
    if game.not_finite:
        return (
            "problem.draw returned an action that is illegal or out of range. Return only actions "
            "whose logit is above minus infinity."
        )
    decision = np.argmin(np.any(logits > -np.inf, axis=1))
    suffix = f" for decision {decision}" if len(legal) > 1 else ""
    return (
        f"there is no legal move{suffix}, yet problem.done is false. Make it true there and give "
        "that state a low score, or add a move that does nothing."
    )


def _format_moves(moves: jax.Array) -> str:
    actions = np.asarray(moves)[np.asarray(moves) != NO_MOVE]
    text = np.array2string(actions, max_line_width=1000, separator=", ", threshold=50)
    return f"the moves {text}" if actions.size else "no moves"
