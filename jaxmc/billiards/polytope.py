"""A body defined by linear constraints, presolved once on the host."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from scipy.optimize import linprog

from jaxmc._math import dot, normalize
from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.constraints import as_linear_constraints
from jaxmc.billiards.preconditioning import AffineCoordinates, InitialPoint, Whitening
from jaxmc.billiards.presolve import RelativeInterior, find_relative_interior
from jaxmc.billiards.trajectory import FlatWalls, Ray, find_maximum
from jaxmc.status import Status


@pytree_dataclass
class Polytope:
    """The points with `A @ x <= b`, `A_eq @ x == b_eq` and `low <= x <= high`.

    The arguments are those of `scipy.optimize.linprog`, but `bounds=None` means no bounds. Implicit
    equalities are detected. Build it outside `jit`.

    Args:
        A: `[inequalities, dim]`, dense or sparse.
        b: `[inequalities]`.
        A_eq: `[equalities, dim]`, dense or sparse.
        b_eq: `[equalities]`.
        bounds: `(low, high)`, or one such pair per variable. `None` is an infinite limit.

    Raises:
        ValueError: If the set is empty or unbounded, or the float type cannot resolve it.
    """

    slabs: "Slabs"

    def __init__(
        self, A: Any = None, b: Any = None, A_eq: Any = None, b_eq: Any = None, bounds: Any = None
    ) -> None:
        constraints = as_linear_constraints(A, b, A_eq, b_eq, bounds)
        interior = find_relative_interior(constraints)
        if interior.basis.size:
            frame, walls = interior.compute_dikin_rounding()
            _check_resolution(interior, frame)
            normals, low, high = _merge_parallel_walls(walls)
        else:  # a single point: rays move in an interval, which a zero frame maps to that point
            frame = np.zeros((len(interior.center), 1))
            normals, low, high = np.ones((1, 1)), -np.ones(1), np.ones(1)
        arrays = normals, low, high, interior.center, frame, constraints.bounds
        with np.errstate(over="ignore"):  # a limit that overflows float32 becomes infinite
            slabs = Slabs(*jax.device_put([x.astype(jnp.result_type(float)) for x in arrays]))
        init_fields(self, slabs=slabs)

    @property
    def dim(self) -> int:
        """The length of a point."""
        return self.slabs.origin.shape[-1]

    def farthest(self, direction: Any) -> np.ndarray:
        """Return a `[dim]` point that maximizes `direction @ x`, by a linear program."""
        origin, frame = np.asarray(self.slabs.origin, float), np.asarray(self.slabs.frame, float)
        if origin.ndim > 1:
            raise ValueError(
                f"farthest needs one polytope; got a batch of shape {origin.shape[:-1]}."
            )
        gradient = np.asarray(direction, float) @ frame
        costs = -gradient / (np.abs(gradient).max() or 1)
        return origin + frame @ self.slabs.minimize_linear(costs)

    @staticmethod
    def stack(bodies: Sequence["Polytope"]) -> "Polytope":
        """Return a batch for `vmap`. `bodies` may differ in their number of walls."""
        if len(shapes := {body.slabs.frame.shape for body in bodies}) != 1:
            raise ValueError(
                f"bodies must agree on (variables, free dimensions); got {sorted(shapes)}."
            )
        wall_count = max(body.slabs.wall_count for body in bodies)
        padded = [replace_fields(body, slabs=body.slabs.pad_walls(wall_count)) for body in bodies]
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *padded)


@pytree_dataclass
class Slabs(AffineCoordinates, FlatWalls):
    """A preconditioned polytope: the `z` with `low <= normals @ z <= high`, which include 0.

    Parallel walls form one slab, which halves the work for a box. The normals span the space, so
    the ray coordinates are only `normals @ z`.
    """

    normals: jax.Array  # [walls, size], of unit norm
    low: jax.Array  # [walls]
    high: jax.Array  # [walls]
    origin: jax.Array  # [dim]
    frame: jax.Array  # [dim, size]
    bounds: jax.Array  # [2, dim]; results are clipped to them, to remove rounding error
    ray_normals: jax.Array | None = None  # [walls, walls], set by `cache_normals`
    pseudoinverse: jax.Array | None = None  # [size, walls], of `normals`; set by `cache_normals`

    may_be_unbounded: ClassVar[bool] = False

    @property
    def ray_size(self) -> int:
        return self.wall_count

    def find_initial_point(self) -> InitialPoint:
        return InitialPoint(jnp.zeros(self.size), jnp.ones(()), jnp.int32(Status.OK))

    def pad_walls(self, wall_count: int) -> Self:
        """Return the same set with `wall_count` walls, by repeating them."""
        indices = np.arange(wall_count) % self.wall_count
        return replace_fields(
            self, normals=self.normals[indices], low=self.low[indices], high=self.high[indices]
        )

    def cache_normals(self) -> Self:
        slabs, (basis, triangular) = super().cache_normals(), jnp.linalg.qr(self.normals)
        return replace_fields(slabs, pseudoinverse=solve_triangular(triangular, basis.T))

    def to_ray_coordinates(self, vector: jax.Array) -> jax.Array:
        return dot(self.normals, vector)

    def normal(self, wall: jax.Array) -> jax.Array:
        return self.normals[wall]

    def contains(self, point: jax.Array) -> jax.Array:
        projections = self.to_ray_coordinates(point)
        return ((self.low <= projections) & (projections <= self.high)).all()

    def minimize_linear(self, costs: np.ndarray) -> np.ndarray:
        """Return a `z` that minimizes `costs @ z`, by a linear program on the host."""
        normals, low, high = (np.asarray(x, float) for x in (self.normals, self.low, self.high))
        A, b = np.vstack([normals, -normals]), np.append(high, -low)
        return linprog(costs, A[b < np.inf], b[b < np.inf], bounds=(None, None)).x

    def create_ray(self, point: jax.Array, gaussian: jax.Array) -> Ray:
        return Ray(self.to_ray_coordinates(point), self.to_ray_coordinates(normalize(gaussian)))

    def get_point(self, ray: Ray) -> jax.Array:
        assert self.pseudoinverse is not None, "get_point needs the result of cache_normals"
        return dot(self.pseudoinverse, ray.position)

    def next_wall(self, ray: Ray, limit: ArrayLike) -> tuple[jax.Array, jax.Array]:
        projections, rates = ray
        slacks = jnp.where(rates > 0, self.high - projections, projections - self.low)
        inverse_distances = jnp.abs(rates) / jnp.maximum(slacks, 1e-30)
        inverse_distance, wall = find_maximum(inverse_distances, is_signed=False)
        return 1 / inverse_distance, wall

    def to_user_coordinates(self, points: jax.Array) -> jax.Array:
        points = super().to_user_coordinates(points)
        return jnp.clip(points, *(jnp.broadcast_to(bound, points.shape) for bound in self.bounds))

    def precondition(
        self, samples: jax.Array, points: jax.Array
    ) -> tuple[Self, jax.Array, jax.Array]:
        whitening = Whitening.from_samples(samples)
        normals = dot(self.normals, whitening.frame)
        shifts, norms = self.to_ray_coordinates(whitening.mean), jnp.linalg.norm(normals, axis=1)
        slabs = replace_fields(
            self,
            normals=normalize(normals),
            low=(self.low - shifts) / norms,
            high=(self.high - shifts) / norms,
            origin=self.origin + dot(self.frame, whitening.mean),
            frame=dot(self.frame, whitening.frame),
        )
        return slabs.cache_normals(), whitening.whiten(points), whitening.stretch


def _merge_parallel_walls(walls: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rewrite `walls @ z <= 1` as `low <= normals @ z <= high`, with one row per direction."""
    norms = np.linalg.norm(walls, axis=1)
    # Orienting every normal by one generic vector makes opposite walls equal.
    signs = np.where(walls @ np.sin(1 + np.arange(walls.shape[1])) < 0, -1, 1)
    normals = walls * (signs / norms)[:, None]
    _, first_indices, slab_indices = np.unique(
        normals.round(8) + 0.0, axis=0, return_index=True, return_inverse=True
    )
    distances = np.full((2, len(first_indices)), np.inf)
    np.minimum.at(distances, ((signs > 0).astype(int), slab_indices), 1 / norms)
    return normals[first_indices], -distances[0], distances[1]


def _check_resolution(interior: RelativeInterior, frame: np.ndarray) -> None:
    """Raise a `ValueError` if the default float type is too coarse for the polytope."""
    finfo = jnp.finfo(jnp.result_type(float))
    magnitudes = np.abs(interior.center) + np.linalg.norm(frame, axis=1)
    spacings = np.maximum(float(finfo.eps) * magnitudes, float(finfo.tiny)) * frame.any(axis=1)
    errors = np.linalg.norm(interior.A * spacings, axis=1) / np.sqrt(12)
    may_overflow = magnitudes.max() > float(finfo.max) / 1e3
    if may_overflow or (errors > CONFIG.max_rounding_error * interior.slacks).any():
        worst_row = np.argmax(errors / interior.slacks)
        raise ValueError(
            f"{finfo.dtype} cannot hold points of this polytope: a wall is "
            f"{interior.slacks[worst_row]:.1e} from the centre, and rounding moves a point by "
            f"{errors[worst_row]:.1e}. Turn on jax_enable_x64, move the body towards the origin, "
            "or state a very thin side as an equality."
        )
