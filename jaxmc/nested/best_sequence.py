"""The best sequence of a search, and the result that reports it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmc.nested.problem import NO_MOVE, get_min_score
from jaxmc.status import Status, get_first_failure, mask_invalid


class BestSequence(NamedTuple):
    """A sequence and its score. Until one is `valid`, the minimum score and no moves."""

    score: jax.Array
    moves: jax.Array  # [max_steps * decisions]
    valid: jax.Array

    @classmethod
    def create_empty(cls, length: int, dtype: Any) -> "BestSequence":
        return cls(get_min_score(dtype), jnp.full(length, NO_MOVE, jnp.int32), jnp.array(False))

    def cast_score(self, dtype: Any) -> "BestSequence":
        score = jnp.where(self.valid, self.score.astype(dtype), get_min_score(dtype))
        return self._replace(score=score)

    @property
    def float_score(self) -> jax.Array:
        return self.cast_score(jnp.result_type(float)).score


class SearchResult(NamedTuple):
    """The result of a search. Unless `status` is OK, floats are NaN and the moves are -1.

    Integer scores keep their dtype, whose minimum then replaces NaN.
    """

    score: jax.Array
    moves: jax.Array  # [max_steps * decisions] the best sequence's actions in order, then -1
    history: jax.Array  # the best score after each iteration of the top level; NaN if not reached
    policy: jax.Array  # [num_codes] of the top level
    playouts: jax.Array  # the number played
    status: jax.Array


def keep_better(best: BestSequence, candidate: BestSequence) -> BestSequence:
    """Return `candidate` if it is valid and at least as good as `best`, and otherwise `best`."""
    is_better = (candidate.score >= best.score) & candidate.valid
    return jax.tree.map(lambda *both: jnp.where(is_better, *both), candidate, best)


def select_best(batch: BestSequence) -> BestSequence:
    """Return the first sequence of `batch` that has the highest valid score."""
    index = jnp.argmax(batch.valid & (batch.score == batch.score.max()))
    return jax.tree.map(lambda leaf: leaf[index], batch)


def build_result(
    best: BestSequence,
    history: jax.Array,
    policy: jax.Array,
    playout_count: jax.Array,
    not_finite: jax.Array,
) -> SearchResult:
    """Add the status, and mask the answer if the search failed."""
    status = get_first_failure((not_finite, Status.NOT_FINITE), (~best.valid, Status.NO_SCORE))
    is_ok, is_integer = status == Status.OK, jnp.issubdtype(best.score.dtype, jnp.integer)
    score = jnp.where(is_ok, best.score, get_min_score(best.score.dtype) if is_integer else jnp.nan)
    moves, history, policy = mask_invalid(is_ok, (best.moves, history, policy))
    return SearchResult(score, moves, history, policy, playout_count, status)
