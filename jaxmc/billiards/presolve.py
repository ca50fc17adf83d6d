"""The affine hull of a polytope and its analytic center, in float64 on the host.

Every inequality is relaxed by about its rounding error, so that a lower-dimensional polytope has a
center too. A wall whose slack at that center grows with the relaxation is an implicit equality. No
step depends on the scale of a row, so a thin side is not mistaken for one.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import linprog

from jaxmc.billiards.constraints import LinearConstraints


@dataclasses.dataclass(frozen=True)
class PresolveConfig:
    """Relative tolerances. Each is a heuristic, unless its comment gives a derivation."""

    # What the rounding error of the input can explain:
    width_tolerance: float = 0  # a width that should be 0
    feasibility_tolerance: float = 1e-10  # a gap between limits that should be equal
    rank_tolerance: float = 1e-12  # a singular value that should be 0

    arithmetic_error: float = 1e-13  # of the float64 computations in this module
    max_newton_steps: int = 200
    # An implicit equality exceeds both: d(log slack) / d(log relaxation), and relaxation / slack.
    min_elasticity: float = 0.3
    min_relative_relaxation: float = 1e-4


_FLOAT64_CONFIG = PresolveConfig()
# The width and rank tolerances are float32's unit roundoff and machine epsilon.
_FLOAT32_CONFIG = PresolveConfig(
    width_tolerance=6e-8, feasibility_tolerance=1e-6, rank_tolerance=1.2e-7
)


class RelativeInterior(NamedTuple):
    """The polytope is `center + basis @ z`, for the `z` with `walls @ z <= slacks`."""

    center: np.ndarray  # [dim]
    basis: np.ndarray  # [dim, size]
    walls: np.ndarray  # [rows, size]
    slacks: np.ndarray  # [rows], positive
    A: np.ndarray  # [rows, dim], the same walls in the user's coordinates

    def compute_dikin_rounding(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `frame, walls` such that the polytope is `center + frame @ u`, `walls @ u <= 1`.

        The unit ball of `u` is the Dikin ellipsoid at the center.
        """
        scaled = self.walls / self.slacks[:, None]
        order = _order_rows_by_norm(scaled)
        walls, triangular, pivots = scipy.linalg.qr(scaled[order], mode="economic", pivoting=True)
        frame = scipy.linalg.solve_triangular(triangular, self.basis[:, pivots].T, "T").T
        return frame, walls[np.argsort(order)]


class _AffineSubspace(NamedTuple):
    origin: np.ndarray  # [dim]
    basis: np.ndarray  # [dim, size]
    column_scales: np.ndarray  # [dim], each variable's scale in the equalities; 0 if it is in none
    config: PresolveConfig

    def bound_errors(
        self, A: np.ndarray, b: np.ndarray, x: np.ndarray, input_error: np.ndarray | float
    ) -> np.ndarray:
        """Bound the error of `A @ x - b`, from arithmetic and from a relative `input_error`."""
        is_coupled = self.column_scales > 0
        scaled = np.abs([x, self.origin])[:, is_coupled] / self.column_scales[is_coupled]
        # Solving the equalities spreads the rounding error of each variable over all of them.
        magnitudes = np.maximum(np.abs(x), self.column_scales * scaled.max(initial=0))
        b, A = np.abs(b), np.abs(A)
        arithmetic_errors = self.config.arithmetic_error * (b + A @ magnitudes)
        return arithmetic_errors + input_error * (b + A @ np.abs(x))


def find_relative_interior(constraints: LinearConstraints) -> RelativeInterior:
    """Eliminate explicit and implicit equalities. An empty or unbounded set is a `ValueError`."""
    A, b, A_eq, b_eq, _, has_float32_error = constraints
    config = _FLOAT32_CONFIG if has_float32_error else _FLOAT64_CONFIG
    scales = _estimate_variable_scales(np.vstack([A, A_eq]), np.append(b, b_eq))
    if (subspace := _solve_equalities(A_eq, b_eq, config)) is None:
        raise ValueError("The polytope is empty: its equalities contradict each other.")
    while subspace is not None:
        origin, walls = subspace.origin, A @ subspace.basis
        zero_thresholds = 10 * config.arithmetic_error * (np.abs(A) @ subspace.column_scales)
        is_varying = np.abs(walls).max(axis=1, initial=0) > zero_thresholds
        errors = subspace.bound_errors(A, b, origin, config.feasibility_tolerance)
        if (A @ origin - b > errors)[~is_varying].any():
            break
        A, b, walls = A[is_varying], b[is_varying], walls[is_varying]
        if not subspace.basis.size:
            return RelativeInterior(origin, subspace.basis, walls, b, A)
        # Different bounds on one variable are exact, but rounding can separate two sums.
        width_tolerances = config.width_tolerance * (np.count_nonzero(A, axis=1) > 1)
        for tolerance in width_tolerances, config.feasibility_tolerance:
            solution = _find_relaxed_center(A, b, walls, subspace, scales, tolerance)
            if solution is not None:
                break
        else:
            if _is_unbounded(walls, b - A @ origin, config):
                raise ValueError(
                    "The polytope is unbounded, so it has no uniform distribution. Add bounds; "
                    "unlike in linprog, bounds=None means that there are none."
                )
            break
        center, is_equality = solution
        if not is_equality.any():
            return RelativeInterior(center, subspace.basis, walls, b - A @ center, A)
        A_eq, b_eq = np.vstack([A_eq, A[is_equality]]), np.append(b_eq, b[is_equality])
        A, b, subspace = A[~is_equality], b[~is_equality], _solve_equalities(A_eq, b_eq, config)
    raise ValueError("The polytope is empty: no point satisfies every constraint.")


def _solve_equalities(
    A: np.ndarray, b: np.ndarray, config: PresolveConfig
) -> _AffineSubspace | None:
    """Return the solutions of `A @ x == b`, if any. A variable in no row keeps its own axis."""
    dim, column_norms = A.shape[1], np.abs(A).max(axis=0, initial=0)
    is_coupled, origin = column_norms > 0, np.zeros(dim)
    scales = np.divide(1, column_norms, out=np.zeros(dim), where=is_coupled)
    scaled = (A * scales)[:, is_coupled]
    U, singular_values, Vt = np.linalg.svd(scaled, full_matrices=len(scaled) < is_coupled.sum())
    rank = np.sum(singular_values > config.rank_tolerance * singular_values.max(initial=0))
    U = U[:, :rank]
    for _ in range(2):  # the second pass is one step of iterative refinement
        coefficients = U.T @ (b - A @ origin) / singular_values[:rank]
        origin[is_coupled] += scales[is_coupled] * (Vt[:rank].T @ coefficients)
    null_space = Vt[rank:].T
    is_fixed = np.abs(null_space).max(axis=1, initial=0) < 10 * config.arithmetic_error
    null_space[is_fixed] = 0
    directions = np.zeros((dim, null_space.shape[1]))
    directions[is_coupled] = scales[is_coupled, None] * null_space
    basis = np.hstack([np.eye(dim)[:, ~is_coupled], directions])
    subspace = _AffineSubspace(origin, basis, scales, config)
    errors = subspace.bound_errors(A, b, origin, config.feasibility_tolerance)
    residuals = np.abs(A @ origin - b)
    for row in np.flatnonzero(residuals > errors):
        # Least squares spreads a row's error over the rows on which it is linearly dependent.
        if residuals[row] > errors[row] + np.abs(U @ U[row]) @ errors:
            return None
    return subspace


def _find_relaxed_center(
    A: np.ndarray,
    b: np.ndarray,
    walls: np.ndarray,
    subspace: _AffineSubspace,
    scales: np.ndarray,
    tolerance: np.ndarray | float,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the analytic center of the relaxed polytope, and a mask of implicit equalities.

    Return `None` if the primal-dual Newton method does not converge.
    """
    config = subspace.config
    if len(walls) <= walls.shape[1] or not _has_full_rank(walls, config):
        return None
    z, limits = np.zeros(walls.shape[1]), b - A @ subspace.origin
    slacks = np.abs(limits) + max(-limits.min(), 0) + np.abs(A) @ scales
    duals, min_relaxation = 1 / slacks, config.arithmetic_error * scales.min()
    for _ in range(config.max_newton_steps):
        x = subspace.origin + subspace.basis @ z
        relaxation = subspace.bound_errors(A, b, x, tolerance) + min_relaxation
        residuals, weights = limits + relaxation - walls @ z - slacks, np.sqrt(duals / slacks)
        step = _solve_least_squares(weights[:, None] * walls, weights * (residuals - 1 / duals))
        # Both changes are relative.
        slack_changes = (residuals - walls @ step) / slacks
        dual_changes = 1 / (slacks * duals) - 1 - slack_changes
        if not np.isfinite(slack_changes + dual_changes).all():
            return None
        if max(np.abs(slack_changes).max(), np.abs(dual_changes).max()) < 0.2:
            is_equality = _detect_equalities(walls / slacks[:, None], relaxation / slacks, config)
            return x + subspace.basis @ step, is_equality
        # The fraction-to-boundary rule keeps every slack and dual positive.
        primal_step_size = 0.9 / max(-slack_changes.min(), 0.9)
        dual_step_size = 0.9 / max(-dual_changes.min(), 0.9)
        if primal_step_size < 1e-12 or slacks.max() > 1e60:
            return None
        z, slacks = z + primal_step_size * step, slacks * (1 + primal_step_size * slack_changes)
        duals = duals * (1 + dual_step_size * dual_changes)
    return None


def _detect_equalities(
    walls: np.ndarray, relaxation: np.ndarray, config: PresolveConfig
) -> np.ndarray:
    """Return which slacks grow with the relaxation. Both arrays are divided by the slacks."""
    elasticities = relaxation - walls @ _solve_least_squares(walls, relaxation)
    # A distant wall can have a high elasticity too, if the relaxation opens a thin wedge.
    return (elasticities > config.min_elasticity) & (relaxation > config.min_relative_relaxation)


def _estimate_variable_scales(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the smallest nonzero intercept of any row on each axis."""
    slopes = np.abs(A[b != 0] / b[b != 0, None]).max(axis=0, initial=0)
    return 1 / np.where(slopes > 0, slopes, slopes.max() or 1)


def _has_full_rank(walls: np.ndarray, config: PresolveConfig) -> bool:
    scales = np.abs(walls).max(axis=0)
    return bool(
        scales.all()
        and np.linalg.matrix_rank(walls / scales, rtol=config.arithmetic_error) == len(scales)
    )


def _order_rows_by_norm(A: np.ndarray) -> np.ndarray:
    """Return a descending order, in which pivoted QR is accurate for any range of row weights."""
    return np.argsort(-np.abs(A).max(axis=1))


def _solve_least_squares(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    order, solution = _order_rows_by_norm(A), np.empty(A.shape[1])
    projected, triangular, pivots = scipy.linalg.qr_multiply(A[order], b[order], pivoting=True)
    solution[pivots] = scipy.linalg.solve_triangular(triangular, projected, check_finite=False)
    return solution


def _is_unbounded(walls: np.ndarray, limits: np.ndarray, config: PresolveConfig) -> bool:
    """Whether `walls @ z <= limits` is feasible, with normals that do not positively span."""
    if not len(walls):
        return True
    zeros = np.zeros(walls.shape[1])
    if linprog(zeros, walls, limits, bounds=(None, None)).status == 2:  # infeasible
        return False
    zero_combination = linprog(0 * limits, A_eq=walls.T, b_eq=zeros, bounds=(1, None))
    return not (zero_combination.success and _has_full_rank(walls, config))
