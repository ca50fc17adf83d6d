"""Feature selection as a `Problem` whose playouts add one column per step.

A move's logit is its policy weight plus, as GNRPA's bias, the log of its gain given the columns
already chosen. One row of a Cholesky factor updates the least-squares gain of every column.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc._math import take_in_bounds
from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc.nested import Moves, PolicyRow
from jaxmc.selection.device.folds import ColumnSlots

MIN_VARIANCE = 1e-5  # float32 cannot resolve a smaller fraction of a column's variance
_COST_TOLERANCE = 1e-6  # for rounding in float32


@pytree_dataclass
class LeastSquares:
    """Ridge regression on all rows. Columns have variance 1, and so have all outputs together."""

    gram: jax.Array  # [columns, columns] correlations, with the penalty added to the diagonal
    moments: jax.Array  # [outputs, columns] covariances with the outputs

    def score_slots(self, slots: ColumnSlots) -> jax.Array:
        """Return minus the penalized squared error, as a fraction of the outputs' variance."""
        assert slots.indices is not None
        is_pair_used = slots.is_used[:, None] & slots.is_used[None]
        gram = self.gram[slots.indices[:, None], slots.indices[None]]
        factor = jnp.linalg.cholesky(jnp.where(is_pair_used, gram, jnp.eye(len(gram))))
        moments = slots.zero_unused(slots.gather(self.moments.T))
        return jnp.sum(jax.scipy.linalg.solve_triangular(factor, moments, lower=True) ** 2) - 1

    def estimate_floats(self, slot_count: int) -> int:
        return slot_count * (3 * slot_count + len(self.moments))


class ColumnConstraints(NamedTuple):
    """Which columns a playout may add. Each column has the width and the cost of its group."""

    group_ids: jax.Array  # [columns] -1 for padding
    is_forced: jax.Array  # [columns]
    widths: jax.Array  # [columns]
    costs: jax.Array  # [columns] as fractions of what the forced columns leave of the budget
    reserves: jax.Array  # [max_steps + 1] by count: the least cost of reaching the minimum size


class ForwardState(NamedTuple):
    """A subset, and the regression of every column on it."""

    column_count: jax.Array
    is_selected: jax.Array  # [columns]
    is_pending: jax.Array  # [columns] forced, or the rest of a group: they are added next
    cost: jax.Array
    factor: jax.Array  # [max_steps, columns] rows of the Cholesky factor
    variances: jax.Array  # [columns] that the selected columns leave unexplained
    covariances: jax.Array  # [outputs, columns] with the residuals


@pytree_dataclass
class ForwardSubsets:
    """The subsets of `size` columns, or of fewer where no other column fits the constraints.

    With `c` the column's covariance with the residual and `v` its unexplained variance,
    its bias is `sharpness * log((|c|² / v + prior_gain * v) / (cost + 1 / size))`.
    """

    model: LeastSquares
    prior_gains: jax.Array  # [columns] from screening: what least squares on one column misses
    constraints: ColumnConstraints
    size: jax.Array  # [] at most `max_steps`
    sharpness: jax.Array  # [2] before the last step, and at it
    scorer: Callable[[jax.Array], jax.Array]  # from `[batch, columns]` masks to `[batch]` scores
    max_steps: int = static_field()

    @property
    def num_codes(self) -> int:
        return self.constraints.group_ids.shape[-1]

    def root(self) -> ForwardState:
        return ForwardState(
            column_count=jnp.int32(0),
            is_selected=jnp.zeros(self.num_codes, bool),
            is_pending=self.constraints.is_forced,
            cost=jnp.zeros(()),
            factor=jnp.zeros((self.max_steps, self.num_codes)),
            variances=jnp.diag(self.model.gram),
            covariances=self.model.moments,
        )

    def moves(self, state: ForwardState) -> Moves:
        variances = jnp.maximum(state.variances, MIN_VARIANCE)
        gains = jnp.sum(state.covariances**2, axis=0) / variances + self.prior_gains * variances
        gains /= self.constraints.costs + 1 / self.size
        sharpness = jnp.where(
            state.column_count < self.size - 1, self.sharpness[0], self.sharpness[1]
        )
        bias = sharpness * jnp.log(gains + 1e-12)
        return Moves(PolicyRow(0, self.num_codes), self._get_legal(state)[None], bias[None])

    def play(self, state: ForwardState, actions: jax.Array) -> ForwardState:
        column, constraints = actions[0], self.constraints
        pivot = jnp.sqrt(jnp.maximum(take_in_bounds(state.variances, column), MIN_VARIANCE))
        row = take_in_bounds(self.model.gram, column)
        row = (row - jnp.sum(state.factor[:, column][:, None] * state.factor, 0)) / pivot
        is_selected = state.is_selected | (jnp.arange(self.num_codes) == column)
        is_in_group = constraints.group_ids == constraints.group_ids[column]
        return ForwardState(
            column_count=state.column_count + 1,
            is_selected=is_selected,
            is_pending=(state.is_pending | is_in_group) & ~is_selected,
            cost=state.cost + jnp.where(state.is_pending[column], 0, constraints.costs[column]),
            factor=jnp.where(
                jnp.arange(self.max_steps)[:, None] == state.column_count, row[None], state.factor
            ),
            variances=state.variances - row**2,
            covariances=state.covariances - jnp.outer(state.covariances[:, column] / pivot, row),
        )

    def done(self, state: ForwardState) -> jax.Array:
        return ~self._get_legal(state).any()

    def score(self, states: ForwardState) -> jax.Array:
        return self.scorer(states.is_selected)

    def _get_legal(self, state: ForwardState) -> jax.Array:
        constraints = self.constraints
        counts = state.column_count + constraints.widths
        costs = state.cost + constraints.costs + constraints.reserves.at[counts].get(mode="clip")
        is_feasible = (counts <= self.size) & (costs <= 1 + _COST_TOLERANCE)
        is_free = is_feasible & ~state.is_selected & (constraints.group_ids >= 0)
        return jnp.where(state.is_pending.any(), state.is_pending, is_free)
