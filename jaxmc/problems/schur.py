"""Weak Schur partitions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmc._pytree import init_fields, pytree_dataclass, static_field
from jaxmc._validation import as_count
from jaxmc.nested import Moves, PolicyRow

_WORD_BITS, _MAX_PARTS = 32, 9


class _SchurConfig(NamedTuple):
    # Its powers exceed every known partition: 2, 8, 23, 66, 196, 646, 2146.
    max_steps_base: float = 3.3
    # Heuristics: good partitions have long runs of integers, and start each part late.
    run_bias: float = 3.0
    new_part_bias: float = -6.0


_CONFIG = _SchurConfig()


class PartitionState(NamedTuple):
    """The integers placed so far. Sets are bits, in `[parts, words]` unsigned words."""

    integer_count: jax.Array
    last_part: jax.Array  # the part that the last integer went into
    used_part_count: jax.Array  # how many parts are not empty
    members: jax.Array  # bit m: the part holds m + 1
    sums: jax.Array  # bit d: `integer_count + 1 + d` is the sum of two of the part's members


@pytree_dataclass
class WeakSchur:
    """Put 1, 2, 3, ... into `parts` sets, none of which may hold distinct x, y and x + y.

    Move i is the part of the integer i + 1, and the score is how many integers were placed.
    """

    parts: int = static_field()
    max_steps: int = static_field()
    num_codes: int = static_field()
    draw = "inverse_cdf"

    def __init__(self, parts: int = 4) -> None:
        parts = as_count("parts", parts, maximum=_MAX_PARTS)
        max_steps = math.ceil(_CONFIG.max_steps_base**parts)
        init_fields(self, parts=parts, max_steps=max_steps, num_codes=(max_steps + 1) * parts)

    def partition(self, moves: ArrayLike) -> list[list[int]]:
        """Return the integers in each part, given the `[max_steps]` moves of a game."""
        parts = np.asarray(moves)
        return [(1 + np.flatnonzero(parts == part)).tolist() for part in range(self.parts)]

    def root(self) -> PartitionState:
        empty = jnp.zeros((self.parts, -(-self.max_steps // _WORD_BITS)), jnp.uint32)
        return PartitionState(jnp.int32(0), jnp.int32(-1), jnp.int32(0), empty, empty)

    def moves(self, state: PartitionState) -> Moves:
        part = jnp.arange(self.parts)
        # Empty parts are interchangeable, so only the first is legal.
        legal = self._get_legal_parts(state) & (part <= state.used_part_count)
        is_last, is_new = part == state.last_part, part == state.used_part_count
        bias = _CONFIG.run_bias * is_last + _CONFIG.new_part_bias * is_new
        return Moves(PolicyRow(state.integer_count, self.parts), legal[None], bias[None])

    def play(self, state: PartitionState, actions: jax.Array) -> PartitionState:
        is_chosen = (jnp.arange(self.parts) == actions[0])[:, None]
        # The sums shift down by one bit, and the new integer plus m + 1 then lies at bit m.
        carried = jnp.pad(state.sums[:, 1:], ((0, 0), (0, 1))) << (_WORD_BITS - 1)
        sums = (state.sums >> 1) | carried | jnp.where(is_chosen, state.members, 0)
        word, bit = jnp.divmod(state.integer_count, _WORD_BITS)
        new = is_chosen & (jnp.arange(sums.shape[1]) == word)[None]
        members = state.members | (new.astype(jnp.uint32) << bit.astype(jnp.uint32))
        used_part_count = jnp.maximum(state.used_part_count, actions[0] + 1)
        return PartitionState(state.integer_count + 1, actions[0], used_part_count, members, sums)

    def done(self, state: PartitionState) -> jax.Array:
        return ~self._get_legal_parts(state).any() | (state.integer_count == self.max_steps)

    def score(self, states: PartitionState) -> jax.Array:
        return states.integer_count.astype(float)

    def _get_legal_parts(self, state: PartitionState) -> jax.Array:
        return state.sums[:, 0] & 1 == 0
