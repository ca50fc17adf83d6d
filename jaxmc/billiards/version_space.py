"""The linear hypotheses that fit a set of labels, as a body on the unit sphere."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxmc._math import dot, normalize
from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields
from jaxmc._validation import (
    as_instances,
    as_masked_labels,
    as_non_negative,
    is_non_negative,
    may_be_positive,
)
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.preconditioning import (
    InitialPoint,
    compute_crossing_length,
    compute_principal_axes,
    estimate_major_width,
)
from jaxmc.billiards.trajectory import (
    FlatWalls,
    Ray,
    advance_on_sphere,
    find_wall_on_sphere,
    project_to_tangent,
)
from jaxmc.status import Status, get_first_failure


@pytree_dataclass
class VersionSpace(FlatWalls):
    """The unit vectors `w` with `labels[i] * (w @ X[i]) >= 0` for every labelled row.

    With `noise`, a label is the sign of `w @ x + noise * e`, where `w` and `e` are standard
    normal. Each row's `e` is a latent coordinate after those of `w`, so any labels are feasible.

    Args:
        X: Instances, `[rows, dim]`.
        labels: +1, -1, or 0 for a row that is not labelled yet, `[rows]`. Labels of only 0 and 1
            are refused unless `mask` is given.
        noise: The standard deviation of the noise on `w @ x`.
        mask: Which rows are labelled, `[rows]`. With it, the two classes may also be 0 and 1.

    Attributes:
        normals: The part of each wall's unit normal that multiplies `w`, `[rows, dim]`.
        noise_coefficients: The part that multiplies the row's latent coordinate, `[rows]`, or
            `None` without noise.
    """

    X: jax.Array  # [rows, dim]
    labels: jax.Array  # [rows]
    noise: ArrayLike  # scalar
    normals: jax.Array  # [rows, dim]
    noise_coefficients: jax.Array | None  # [rows]
    ray_normals: jax.Array | None  # [rows, rows + size]

    def __init__(self, X: Any, labels: Any, noise: ArrayLike = 0.0, *, mask: Any = None) -> None:
        X = as_instances("X", X)
        labels = as_masked_labels("labels", labels, len(X), mask)
        noise = as_non_negative("noise", noise)
        if X.shape[1] < 2:
            raise ValueError(
                f"X needs at least 2 columns; got shape {X.shape}. For a threshold, add a column "
                "of ones."
            )
        if len(X) == 0:  # with one unlabelled row, no kernel needs a case for zero rows
            X, labels = jnp.zeros((1, X.shape[1])), jnp.zeros(1)

        is_labeled = labels != 0
        noise_scales = jnp.where(is_labeled, noise, 0.0) if may_be_positive(noise) else None
        normals = jnp.where(is_labeled[:, None], X * labels[:, None], 0)
        init_fields(self, X=X, labels=labels, noise=noise, **_build_walls(normals, noise_scales))

    def set_walls(self, normals: jax.Array, private: jax.Array | None) -> Self:
        """Return a copy with other walls, whose normals may have any length.

        Args:
            normals: The coefficients of `w`, `[rows, dim]`.
            private: The coefficient of each row's latent coordinate, `[rows]`, or `None`.
        """
        return replace_fields(self, **_build_walls(normals, private))

    @property
    def dim(self) -> int:
        """The length of a hypothesis."""
        return self.X.shape[-1]

    @property
    def size(self) -> int:
        """The length of a point: `dim`, plus one latent coordinate per row if there is noise."""
        return self.dim if self.noise_coefficients is None else self.dim + self.wall_count

    @property
    def status(self) -> jax.Array:
        """The `Status` of the arguments. It does not test whether the body is empty."""
        is_finite = jnp.isfinite(self.normals).all() & is_non_negative(self.noise)
        has_valid_labels = jnp.isin(self.labels, jnp.array([-1, 0, 1])).all()
        return get_first_failure(
            (~has_valid_labels, Status.BAD_LABEL), (~is_finite, Status.NOT_FINITE)
        )

    @property
    def is_wall(self) -> jax.Array:
        """Which rows constrain the hypothesis, `[rows]`."""
        is_nonzero = (self.normals != 0).any(axis=1)
        if self.noise_coefficients is None:
            return is_nonzero
        return is_nonzero | (self.noise_coefficients != 0)

    @property
    def in_use(self) -> jax.Array:
        """Which coordinates vary, `[size]`: those of `w`, and the latent ones of noisy labels."""
        weight_mask = jnp.ones(self.dim, bool)
        if self.noise_coefficients is None:
            return weight_mask
        return jnp.append(weight_mask, self.noise_coefficients != 0)

    def with_noise(self, direction: jax.Array) -> jax.Array:
        """Return a `[size]` vector: weights of norm `sqrt(dim)` along `direction`, then latents.

        The latent coordinates are large enough that the vector satisfies every noisy label.
        """
        weights, coefficients = normalize(direction) * self.dim**0.5, self.noise_coefficients
        if coefficients is None:
            return weights
        min_latents = jnp.maximum(-dot(self.normals, weights) / coefficients, 0)
        # 0.8 is about sqrt(2 / pi), the mean absolute value of a standard normal.
        return jnp.append(weights, jnp.where(coefficients != 0, min_latents + 0.8, 0))

    def margins(self, point: jax.Array) -> jax.Array:
        """Return the signed distance from `point` to each wall, `[rows]`; 0 for other rows."""
        margins = dot(self.normals, point[: self.dim])
        if self.noise_coefficients is None:
            return margins
        return margins + self.noise_coefficients * point[self.dim :]

    def contains(self, point: jax.Array) -> jax.Array:
        return (self.margins(point) >= 0).all()

    def normal(self, wall: jax.Array) -> jax.Array:
        """Return the inward unit normal of the row at index `wall`, `[size]`."""
        if self.noise_coefficients is None:
            return self.normals[wall]
        is_selected = jnp.arange(self.wall_count) == wall
        return jnp.append(self.normals[wall], jnp.where(is_selected, self.noise_coefficients, 0))

    def to_ray_coordinates(self, vector: jax.Array) -> jax.Array:
        return jnp.append(self.margins(vector), vector)

    def create_ray(self, point: jax.Array, gaussian: jax.Array) -> Ray:
        position = self.to_ray_coordinates(point)
        direction = project_to_tangent(point, gaussian * self.in_use)
        return Ray(position, self.to_ray_coordinates(direction))

    def get_point(self, ray: Ray) -> jax.Array:
        return normalize(ray.position[self.wall_count :])

    def next_wall(self, ray: Ray, limit: ArrayLike) -> tuple[jax.Array, jax.Array]:
        return find_wall_on_sphere(ray.position[: self.wall_count], ray.velocity[: self.wall_count])

    def advance(self, ray: Ray, distance: jax.Array) -> Ray:
        return advance_on_sphere(ray, distance)


def _build_walls(normals: jax.Array, noise_scales: jax.Array | None) -> dict[str, Any]:
    """Return the wall fields of a `VersionSpace`, with each wall scaled to unit norm."""
    dim = normals.shape[1]
    walls = normals if noise_scales is None else jnp.column_stack([normals, noise_scales])
    l1_norms = dot(jnp.abs(walls), jnp.ones((walls.shape[1], 1)))  # squares could overflow
    walls = normalize(walls / jnp.where(l1_norms == 0, 1, l1_norms))
    return {
        "normals": walls[:, :dim],
        "noise_coefficients": None if noise_scales is None else walls[:, dim],
        "ray_normals": None,
    }


@pytree_dataclass
class PreconditionedVersionSpace(VersionSpace):
    """A version space with its thin axes stretched.

    A point `u` represents the hypothesis `normalize(M @ u)`, where `M = basis.T * scales`. Uniform
    hypotheses give `u` a density of `|M @ u| ** -n` in n dimensions, which is nearly constant if no
    axis is stretched beyond a width of about `n ** -0.75`. Latent coordinates are not transformed.
    """

    original: VersionSpace
    basis: jax.Array | None  # [dim, dim], orthonormal rows; None if never preconditioned
    scales: jax.Array  # [dim], at most 1

    may_be_unbounded: ClassVar[bool] = False

    def __init__(self, space: VersionSpace, precondition: bool) -> None:
        init_fields(
            self,
            **vars(space.cache_normals()),
            original=space,
            basis=jnp.eye(space.dim) if precondition else None,
            scales=jnp.ones(space.dim),
        )

    @property
    def preconditioned_size(self) -> int:
        return self.dim

    @property
    def ray_size(self) -> int:
        return self.wall_count + self.size

    def find_initial_point(self) -> InitialPoint:
        center, status = find_analytic_center(self)
        return InitialPoint(center, jnp.where(self.is_wall, self.margins(center), 1).min(), status)

    def compute_trajectory_length(self, width: jax.Array) -> jax.Array:
        return jnp.minimum(compute_crossing_length(width, self.in_use.sum()), CONFIG.max_arc_length)

    def compute_log_density(self, points: jax.Array) -> jax.Array:
        norm_deficits = dot(points[:, : self.dim] ** 2, 1 - self.scales**2)  # 1 - |M @ u|**2
        return -self.in_use.sum() / 2 * jnp.log1p(-norm_deficits)

    def to_user_coordinates(self, points: jax.Array) -> jax.Array:
        if self.basis is None:
            return points
        return _transform_weights(points, self.scales[:, None] * self.basis)

    def precondition(
        self, samples: jax.Array, points: jax.Array
    ) -> tuple[Self, jax.Array, jax.Array]:
        samples, points = self.to_user_coordinates(samples), self.to_user_coordinates(points)
        weights = samples[:, : self.dim]
        # The mean direction is normal to the sphere. Giving it a width of 1 keeps it unscaled.
        mean = normalize(weights.mean(axis=0))
        widths, basis = compute_principal_axes(weights + jnp.outer(1 - dot(weights, mean), mean))
        max_relative_width = (2 * CONFIG.max_log_density_variance / self.dim) ** 0.25
        max_width = max_relative_width / jnp.sqrt(self.in_use.sum())
        target_width = jnp.minimum(max_width, estimate_major_width(points) / 2)
        scales = jnp.clip(widths / target_width, jnp.finfo(jnp.result_type(float)).eps, 1)

        normals = dot(self.original.normals, basis.T) * scales[None]
        body = self.set_walls(normals, self.original.noise_coefficients)
        body = replace_fields(body, basis=basis, scales=scales)
        points = _transform_weights(points, basis.T / scales[None])
        return body.cache_normals(), points, jnp.max(self.scales / scales)


def _transform_weights(points: jax.Array, matrix: jax.Array) -> jax.Array:
    """Multiply the weights of `points` by `matrix`, keep their latents, and normalize."""
    weights, latents = jnp.split(points, [len(matrix)], axis=-1)
    return normalize(jnp.concatenate([dot(weights, matrix), latents], axis=-1))


class _CenteringState(NamedTuple):
    point: jax.Array  # [size]
    slacks: jax.Array  # [rows], positive; equal to the margins after the first full step
    duals: jax.Array  # [rows], positive
    has_converged: jax.Array
    step_count: jax.Array


def find_analytic_center(body: VersionSpace, max_steps: int = 100) -> tuple[jax.Array, jax.Array]:
    """Return the approximate analytic center as a `[size]` unit vector, and a status.

    The center minimizes `|x|**2 / 2 - sum(log(margins(x)))`. A primal-dual Newton method reaches it
    from an infeasible start, in a number of steps that is logarithmic in the body's thinness.
    """
    is_wall, ones = body.is_wall, jnp.ones(body.wall_count)

    def take_newton_step(state: _CenteringState) -> _CenteringState:
        row_weights = jnp.where(is_wall, state.duals / state.slacks, 0)
        point = _fit_margins(body, row_weights, targets=state.slacks + 1 / state.duals)
        slacks = jnp.where(is_wall, body.margins(point), 1)
        duals = (1 + state.duals * (state.slacks - slacks)) / state.slacks
        # The fraction-to-boundary rule keeps every slack and dual positive.
        max_decrease = jnp.max(1 - jnp.minimum(slacks / state.slacks, duals / state.duals))
        step_size = 0.9 / jnp.maximum(max_decrease, 0.9)
        return _CenteringState(
            point,
            state.slacks + step_size * (slacks - state.slacks),
            state.duals + step_size * (duals - state.duals),
            has_converged=max_decrease < 0.5,
            step_count=state.step_count + 1,
        )

    def should_continue(state: _CenteringState) -> jax.Array:
        is_running = ~state.has_converged & (state.step_count < max_steps)
        return is_running & jnp.isfinite(state.duals).all()

    state = _CenteringState(jnp.zeros(body.size), ones, ones, jnp.bool(False), jnp.int32(0))
    point = normalize(jax.lax.while_loop(should_continue, take_newton_step, state).point)
    point = jnp.where(is_wall.any(), point, jnp.zeros_like(point).at[0].set(1))

    min_margin = jnp.where(is_wall, body.margins(point), 1).min()
    can_be_empty = body.noise == 0
    return point, get_first_failure(
        body.status,
        (~(min_margin > 0) & can_be_empty, Status.EMPTY),
        (~(min_margin > CONFIG.min_center_margin * jnp.finfo(point.dtype).eps), Status.TOO_THIN),
    )


def _fit_margins(body: VersionSpace, row_weights: jax.Array, targets: jax.Array) -> jax.Array:
    """Return the `x` that minimizes `|x|**2 + sum(row_weights * (margins(x) - targets)**2)`."""
    if (coefficients := body.noise_coefficients) is None:
        return _solve_ridge(body.normals, row_weights, targets)
    # A latent coordinate appears in one margin only, so it is eliminated in closed form.
    row_weights = row_weights / (1 + row_weights * coefficients**2)
    weights = _solve_ridge(body.normals, row_weights, targets)
    return jnp.append(weights, row_weights * coefficients * (targets - dot(body.normals, weights)))


def _solve_ridge(A: jax.Array, row_weights: jax.Array, b: jax.Array) -> jax.Array:
    """Solve a weighted ridge regression by QR. The normal equations would halve the precision."""
    row_count, dim = A.shape
    if dim > row_count:
        basis, triangular = jnp.linalg.qr(A.T)
        return dot(basis, _solve_ridge(triangular.T, row_weights, b))
    weighted = jnp.sqrt(row_weights)[:, None] * jnp.column_stack([A, b])
    triangular = jnp.linalg.qr(jnp.vstack([weighted, jnp.eye(dim, dim + 1)]), mode="r")
    return solve_triangular(triangular[:dim, :dim], triangular[:dim, dim])
