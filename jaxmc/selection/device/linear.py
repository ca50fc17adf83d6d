"""Least squares, ridge and LDA: each is one linear system per subset."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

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
    UnsupportedError,
    compute_log_proba,
    is_near_boundary,
)

MAX_GRAM_FEATURES = 1024
Predictor = Callable[[jax.Array], jax.Array]  # from a solution to the values of the test rows


@dataclasses.dataclass(frozen=True)
class LinearSolverConfig:
    """The constants of the Cholesky solver. They are heuristic unless an origin is given."""

    jitter: int = 32  # in units of epsilon; makes duplicate columns positive definite
    max_refinements: int = 12
    refinement_tolerance: float = 3e-4  # the last relative change of the predictions
    decision_tolerance: float = 1e-5  # the assumed error of a decision value
    min_pivot: float = 4e-5  # relative to the diagonal; ten times the jitter in float32
    lda_cutoff: float = 2e-8  # scikit-learn's LDA drops eigenvalues below tol**2 = 1e-8


CONFIG = LinearSolverConfig()


@pytree_dataclass
class LinearSystem:
    """Solves `(A @ A.T + diag(penalty)) w = moments`, and predicts `(x - offsets) @ w + bias`."""

    A: ModelArray | None  # [features, rows] with unit-norm features; None if `gram` is given
    gram: ModelArray | None  # [features, features]
    penalty: ModelArray  # [features]
    moments: ModelArray  # [features, outputs]
    targets: ModelArray | None  # [rows, outputs] such that moments = A @ targets, for the dual
    scales: ModelArray  # [features]
    offsets: ModelArray  # [features, outputs]
    bias: ModelArray  # [outputs]
    test: ModelArray  # [features, test rows]
    rank: ModelArray  # [] the primal system is singular for this many columns or more
    min_pivot: ModelArray  # [] a smaller pivot is unreliable; 0 if the whole table was checked

    gather_ratio = 2
    min_chunk_size = 8
    log_proba = staticmethod(compute_log_proba)

    def predict(self, slots: ColumnSlots) -> FoldPrediction:
        test = slots.gather(self.test)
        offsets = slots.gather(self.offsets)

        def predict_test(weights: jax.Array) -> jax.Array:
            return dot(weights.T, test) - jnp.sum(weights * offsets, axis=0)[:, None]

        is_wide = self.targets is not None and len(slots.is_used) >= len(self.targets)
        values, pivot = (self._solve_dual if is_wide else self._solve_primal)(slots, predict_test)
        # On constant columns alone, scikit-learn may raise.
        is_ambiguous = ~values.any() | (pivot < self.min_pivot)
        values += self.bias[:, None]
        return FoldPrediction(
            values, is_ambiguous, is_ambiguous | is_near_boundary(values, CONFIG.decision_tolerance)
        )

    def _solve_primal(
        self, slots: ColumnSlots, predict_test: Predictor
    ) -> tuple[jax.Array, jax.Array]:
        if self.gram is not None:
            gram = slots.gather(slots.gather(self.gram).T)
        else:
            assert self.A is not None
            gram = dot(slots.gather(self.A), slots.gather(self.A).T)
        is_pair_used = slots.is_used[:, None] & slots.is_used[None]
        system = jnp.where(is_pair_used, gram, 0)
        system += jnp.diag(slots.gather(self.penalty) + ~slots.is_used)
        rhs = slots.zero_unused(slots.gather(self.moments))
        values, pivot = _solve_cholesky(system, rhs, predict_test)
        return jnp.where(slots.is_used.sum() < self.rank, values, jnp.nan), pivot

    def _solve_dual(
        self, slots: ColumnSlots, predict_test: Predictor
    ) -> tuple[jax.Array, jax.Array]:
        assert self.A is not None and self.targets is not None
        A, squares = slots.gather(self.A), self.scales**2
        scaled = slots.zero_unused(A * slots.gather(squares)[:, None])
        system = dot(scaled.T, A) + self.penalty[0] * squares[0] * jnp.eye(A.shape[1])
        return _solve_cholesky(system, self.targets, lambda duals: predict_test(dot(scaled, duals)))

    def estimate_floats(self, slot_count: int) -> int:
        row_count = 0 if self.A is None else self.A.shape[-1]
        order = slot_count if self.targets is None else min(slot_count, row_count)
        test_floats = self.test.shape[-1] * (slot_count if slot_count < self.test.shape[-2] else 1)
        return 3 * order**2 + slot_count * row_count + test_floats * self.bias.shape[-1]


def _solve_cholesky(
    system: jax.Array, rhs: jax.Array, predict_test: Predictor
) -> tuple[jax.Array, jax.Array]:
    """Return the predictions by iterative refinement, NaN if it diverges, and the minimum pivot."""
    diagonal = jnp.diag(system)
    jitter = CONFIG.jitter * jnp.finfo(system.dtype).eps * jnp.where(diagonal > 0, diagonal, 1)
    factor = jax.lax.linalg.cholesky(system + jnp.diag(jitter), symmetrize_input=False)

    def refine(state: tuple[Any, ...]) -> tuple[Any, ...]:
        solution, values, _, count = state
        solution += jax.scipy.linalg.cho_solve((factor, True), rhs - dot(system, solution))
        updated = predict_test(solution)
        change = jnp.sum((updated - values) ** 2)
        converged = change <= CONFIG.refinement_tolerance**2 * jnp.sum(updated**2)
        return solution, updated, converged, count + 1

    zeros = jnp.zeros_like(rhs)
    _, values, converged, _ = jax.lax.while_loop(
        lambda state: ~state[2] & (state[3] < CONFIG.max_refinements),
        refine,
        (zeros, jnp.zeros_like(jax.eval_shape(predict_test, zeros)), False, 0),
    )
    pivot = jnp.min(jnp.diag(factor) ** 2 / diagonal, initial=1, where=diagonal > 0)
    return jnp.where(converged, values, jnp.nan), pivot


def build_ridge(
    fold: StandardizedFold, alpha: float, classify: bool, cutoff: float = 0.0
) -> LinearSystem:
    """Build ridge, or least squares with the relative singular value threshold `cutoff`."""
    targets = fold.targets
    if classify:
        # Twice scikit-learn's coding, so that the values approximate logits near the boundary.
        targets = 4 * (targets[1:] if len(targets) == 2 else targets) - 2
    total_weight = fold.weights.sum()
    sqrt_weights = np.sqrt(fold.weights / total_weight)
    bias = targets @ fold.weights / total_weight
    A, centered = fold.train * sqrt_weights, ((targets - bias[:, None]) * sqrt_weights).T
    moments = A @ centered
    penalty = alpha / total_weight / fold.scales**2
    rank = len(A) + 1 if alpha else int(np.count_nonzero(sqrt_weights))
    return _build_system(A, fold, penalty, moments, centered, 0 * moments, bias, rank, cutoff)


def build_lda(fold: StandardizedFold) -> LinearSystem:
    """Build linear discriminant analysis, with the class frequencies as priors."""
    counts = fold.targets.sum(axis=1)
    means = fold.train @ fold.targets.T / counts
    within = fold.train - means @ fold.targets
    std = np.linalg.norm(within, axis=1, keepdims=True) / np.sqrt(counts.sum())
    if np.any((std < 1e-6) & fold.train.any(axis=1, keepdims=True)):
        raise UnsupportedError("a column is constant within each class")
    std[std == 0] = 1
    means /= std
    moments, offsets, bias = means, means / 2, np.log(counts)
    if len(counts) == 2:
        moments, offsets, bias = np.diff(means), offsets.sum(axis=1, keepdims=True), np.diff(bias)
    A = within / std / np.sqrt(counts.sum())
    fold = fold._replace(test=fold.test / std)
    rank = counts.sum() - len(counts) + 1
    return _build_system(A, fold, np.zeros(len(A)), moments, None, offsets, bias, rank, 0.0)


def _build_system(
    A: np.ndarray,
    fold: StandardizedFold,
    penalty: np.ndarray,
    moments: np.ndarray,
    targets: np.ndarray | None,
    offsets: np.ndarray,
    bias: np.ndarray,
    rank: int,
    cutoff: float,
) -> LinearSystem:
    feature_count, row_count = A.shape
    scales = fold.scales / fold.scales.max()
    build: Callable[..., LinearSystem] = functools.partial(
        LinearSystem,
        penalty=penalty,
        moments=moments,
        scales=scales,
        offsets=offsets,
        bias=bias,
        test=fold.test,
        rank=rank,
    )
    if feature_count <= min(row_count // 2, MAX_GRAM_FEATURES):
        gram = A @ A.T
        _check_spectrum(gram, fold, penalty, cutoff)
        return build(A=None, gram=gram, targets=None, min_pivot=0)
    if feature_count <= MAX_GRAM_FEATURES and feature_count < rank <= row_count:
        _check_spectrum(A @ A.T, fold, penalty, cutoff)
        return build(A=A, gram=None, targets=targets, min_pivot=0)
    # A wide table is singular as a whole, even if its subsets are not.
    if targets is not None and scales.min() < max(1e-3, 1e3 * cutoff) and penalty.min() < 1e-7:
        raise UnsupportedError(
            "the scales of the columns are too unequal; a StandardScaler would help"
        )
    return build(A=A, gram=None, targets=targets, min_pivot=CONFIG.min_pivot)


def _check_spectrum(
    gram: np.ndarray, fold: StandardizedFold, penalty: np.ndarray, cutoff: float
) -> None:
    """Raise if an eigenvalue below the jitter affects scikit-learn's predictions.

    Eigenvalues interlace, so no subset is worse conditioned than the whole table.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram + np.diag(penalty))
    jitter = CONFIG.jitter * jnp.finfo(jnp.result_type(float)).eps
    is_small = eigenvalues < max(3 * jitter, CONFIG.lda_cutoff)
    train_variance = np.sum(eigenvectors[:, is_small] * (gram @ eigenvectors[:, is_small]), axis=0)
    test_variance = np.mean((eigenvectors[:, is_small].T @ fold.test) ** 2, axis=1)
    if np.any(np.maximum(train_variance, test_variance) > 1e-4 * eigenvalues[is_small] + 1e-14):
        raise UnsupportedError("some columns are too nearly collinear; a ridge penalty may help")
    if cutoff:
        squares = np.linalg.eigvalsh(gram * np.outer(fold.scales, fold.scales))
        if np.sum(squares <= 2 * cutoff**2 * squares[-1]) > is_small.sum():
            raise UnsupportedError("LinearRegression's tol discards columns of such unequal scales")
