"""Logistic regression by L-BFGS. Under `vmap`, a step of all subsets is two matrix products."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import dot
from jaxmc._pytree import pytree_dataclass
from jaxmc.selection.device.folds import (
    ColumnSlots,
    FoldPrediction,
    ModelArray,
    StandardizedFold,
    compute_log_proba,
    is_near_boundary,
)


@dataclasses.dataclass(frozen=True)
class LBFGSConfig:
    """The constants of the optimizer. They are heuristic unless an origin is given."""

    history_size: int = 3
    initial_step_size: int = 4  # Newton's step at zero, where the loss has curvature 1/4
    max_iterations: int = 500
    gradient_tolerance: float = 1e-4  # scikit-learn's `tol`, here for the norm of the gradient
    decision_tolerance: float = 4e-4  # `gradient_tolerance` divided by that curvature
    max_slope_ratio: float = 0.7  # reject a step that ends with a larger opposite slope
    backtracking_factor: float = 0.3


CONFIG = LBFGSConfig()


@pytree_dataclass
class LogisticModel:
    """One fold of L2-penalized logistic regression. The last feature is 1, for the intercept."""

    train: ModelArray  # [features + 1, rows]
    test: ModelArray  # [features + 1, test rows]
    penalty: ModelArray  # [features + 1]
    targets: ModelArray  # [outputs, rows]
    weights: ModelArray  # [rows] that sum to 1

    gather_ratio = 8
    min_chunk_size = 32
    log_proba = staticmethod(compute_log_proba)

    def predict(self, slots: ColumnSlots) -> FoldPrediction:
        indices = None if slots.indices is None else jnp.append(slots.indices, len(self.train) - 1)
        slots = ColumnSlots(jnp.append(slots.is_used, True), indices)
        train, penalty = slots.gather(self.train), slots.gather(self.penalty)[None]

        def compute_gradient(w: jax.Array) -> jax.Array:
            values = dot(w, train)
            # XLA's tanh is cheaper than its sigmoid.
            proba = (1 + jnp.tanh(values / 2)) / 2 if len(w) == 1 else jax.nn.softmax(values, 0)
            errors = (proba - self.targets) * self.weights[None]
            return jnp.where(slots.is_used[None], dot(errors, train.T), 0) + penalty * w

        w = _minimize(compute_gradient, jnp.zeros((len(self.targets), len(slots.is_used))))
        values = dot(w, slots.gather(self.test))
        return FoldPrediction(
            values, is_class_ambiguous=is_near_boundary(values, CONFIG.decision_tolerance)
        )

    def estimate_floats(self, slot_count: int) -> int:
        feature_count, row_count = self.train.shape[-2:]
        gathered = slot_count * row_count if slot_count < feature_count - 1 else 0
        floats_per_output = 2 * row_count + 4 * CONFIG.history_size * slot_count
        return gathered + self.targets.shape[-2] * floats_per_output


class _LBFGSState(NamedTuple):
    w: jax.Array
    gradient: jax.Array
    step: jax.Array  # to try next
    past_steps: tuple[jax.Array, ...]  # the last accepted steps, newest first
    gradient_deltas: tuple[jax.Array, ...]  # the change of the gradient over each
    iteration: jax.Array


def _minimize(compute_gradient: Callable[[jax.Array], jax.Array], w: jax.Array) -> jax.Array:
    """Return the minimizer of a convex function, or NaN if L-BFGS does not converge.

    A step that overshoots is shortened in the next iteration. Under `vmap`, a line search within
    an iteration would run every subset for as long as the slowest.
    """

    def iterate(state: _LBFGSState) -> _LBFGSState:
        trial = state.w + state.step
        gradient = compute_gradient(trial)
        past_steps = (state.step, *state.past_steps[:-1])
        gradient_deltas = (gradient - state.gradient, *state.gradient_deltas[:-1])
        step = _compute_step(gradient, past_steps, gradient_deltas)
        accepted = _LBFGSState(trial, gradient, step, past_steps, gradient_deltas, state.iteration)
        slope = _inner_product(gradient, state.step)
        is_overshoot = slope > -CONFIG.max_slope_ratio * _inner_product(state.gradient, state.step)
        shortened = state._replace(step=CONFIG.backtracking_factor * state.step)
        state = jax.tree.map(lambda a, b: jnp.where(is_overshoot, a, b), shortened, accepted)
        return state._replace(iteration=state.iteration + 1)

    def is_unconverged(state: _LBFGSState) -> jax.Array:
        return _inner_product(state.gradient, state.gradient) > CONFIG.gradient_tolerance**2

    zeros = (jnp.zeros_like(w),) * CONFIG.history_size
    # The first iteration takes a zero step, and so evaluates the gradient at `w`.
    state = jax.lax.while_loop(
        lambda state: is_unconverged(state) & (state.iteration < CONFIG.max_iterations),
        iterate,
        _LBFGSState(w, jnp.ones_like(w), zeros[0], zeros, zeros, jnp.int32(0)),
    )
    return jnp.where(is_unconverged(state), jnp.nan, state.w)


def _compute_step(
    gradient: jax.Array, past_steps: tuple[jax.Array, ...], gradient_deltas: tuple[jax.Array, ...]
) -> jax.Array:
    """Apply the two-loop recursion. A pair without positive curvature has no effect."""
    curvatures = [
        _inner_product(past_step, delta)
        for past_step, delta in zip(past_steps, gradient_deltas, strict=True)
    ]
    pairs = [
        (past_step, delta, jnp.where(curvature > 0, 1 / curvature, 0))
        for past_step, delta, curvature in zip(past_steps, gradient_deltas, curvatures, strict=True)
    ]
    step, coefficients = -gradient, []
    for past_step, delta, inverse in pairs:
        coefficients.append(inverse * _inner_product(past_step, step))
        step -= coefficients[-1] * delta
    step_size = curvatures[0] / _inner_product(gradient_deltas[0], gradient_deltas[0])
    step *= jnp.where(curvatures[0] > 0, step_size, CONFIG.initial_step_size)
    for (past_step, delta, inverse), coefficient in zip(
        pairs[::-1], coefficients[::-1], strict=True
    ):
        step += (coefficient - inverse * _inner_product(delta, step)) * past_step
    return step


def _inner_product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b)


def build_logistic(fold: StandardizedFold, alpha: float) -> LogisticModel:
    """Build logistic regression with the penalty `alpha / 2 * |w|²` on the summed loss."""
    total_weight = fold.weights.sum()
    penalty = alpha / total_weight / fold.scales**2
    # Shrinking a heavily penalized column keeps the curvature similar in all directions.
    shrinkage = 1 / np.sqrt(1 + 4 * penalty)

    def append_intercept(columns: np.ndarray) -> np.ndarray:
        return np.vstack([columns * shrinkage[:, None], np.ones(columns.shape[1])])

    return LogisticModel(
        train=append_intercept(fold.train),
        test=append_intercept(fold.test),
        penalty=np.append(penalty * shrinkage**2, 0),
        targets=fold.targets[1:] if len(fold.targets) == 2 else fold.targets,
        weights=fold.weights / total_weight,
    )
