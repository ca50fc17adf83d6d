"""Bodies with curved walls: the `Body` protocol, `Region`, and the preconditioning of both."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxmc._math import dot, normalize
from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields, static_field
from jaxmc._tracing import TracedFunction, as_pytree, has_user_code
from jaxmc._validation import as_count, as_floats, is_traced
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.preconditioning import AffineCoordinates, InitialPoint, Whitening
from jaxmc.billiards.trajectory import Ray
from jaxmc.status import Status, check, get_first_failure

_MAX_FORWARD_MODE_DIM = 32
_MAX_EXPONENT = 56  # a body may extend from 2**-56 to 2**56 along an axis


@runtime_checkable
class Body(Protocol):
    """A bounded set, as pure JAX methods. Each call uses the data that it holds at that time."""

    @property
    def start(self) -> Any:
        """A point inside, `[dim]`."""

    def contains(self, point: jax.Array) -> jax.Array:
        """Whether the `[dim]` `point` is inside."""

    def next_wall(
        self, point: jax.Array, direction: jax.Array, limit: ArrayLike
    ) -> tuple[jax.Array, jax.Array]:
        """Return the first `t >= 0` at which `point + t * direction` exits, and a normal there.

        `point` may be on a wall, with `direction` inward. Neither `direction` nor the `[dim]`
        normal need have unit length. Any `t` above `limit` means that no wall is hit.
        """


@pytree_dataclass
class Region:
    """The points with `all(g(x) >= 0)`. A point at which `g` is NaN is outside.

    Args:
        g: A JAX function from a `[dim]` point to a number or an array. Each call uses the data
            that it holds at that time, and new values do not compile again.
        start: A point inside, `[dim]`.
        probes: The number of evenly spaced points at which a ray is tested before bisection. One
            suffices for a convex region. In another, a ray may cross a gap between two of them.
    """

    start: jax.Array  # [dim]
    constraints: TracedFunction  # point -> [constraints], the flattened values of `g`
    gradient: TracedFunction  # (point, index) -> [dim], of one constraint
    probes: int = static_field()

    def __init__(self, g: Callable[..., Any], start: Any, probes: int = 16) -> None:
        point, probes = as_floats("start", start), as_count("probes", probes, maximum=2**16)
        if point.ndim != 1 or not point.size:
            raise ValueError(f"start must have shape [dim]; got {point.shape}")
        if not callable(g):
            raise TypeError(f"g must be a function of a point; got {g!r}")
        g, example = as_pytree(g), jax.ShapeDtypeStruct(point.shape, point.dtype)
        index = jax.ShapeDtypeStruct((), jnp.result_type(int))
        init_fields(
            self,
            start=point,
            constraints=TracedFunction(Partial(_evaluate_constraints, g), example),
            gradient=TracedFunction(Partial(_compute_gradient, g), example, index),
            probes=probes,
        )
        margins = self.constraints(point)
        if not margins.size or not jnp.issubdtype(margins.dtype, jnp.floating):
            raise TypeError(
                "g must return floats that are at least 0 inside, such as 1 - x @ x; "
                f"got {margins.dtype} {margins.shape}."
            )
        if not is_traced(margins, point):
            if not np.isfinite(np.asarray(point)).all() or np.isnan(np.asarray(margins)).any():
                raise ValueError(f"start or g(start) holds NaN or infinity: {start}, {margins}")
            if (violated := np.flatnonzero(np.asarray(margins) < 0)).size:
                raise ValueError(f"start is outside the region: g is negative at index {violated}.")
            check(_compute_start_status(self))

    def contains(self, point: jax.Array) -> jax.Array:
        return (self.constraints(point) >= 0).all()

    def next_wall(
        self, point: jax.Array, direction: jax.Array, limit: ArrayLike
    ) -> tuple[jax.Array, jax.Array]:
        """Return the first `t <= limit` at which `point + t * direction` exits, and a normal.

        `t` is infinite if there is none. The normal is the gradient of the violated constraint.
        """

        def is_inside(time: jax.Array) -> jax.Array:
            return self.contains(point + time * direction)

        def bisect(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            midpoint = (bracket[0] + bracket[1]) / 2
            inside = is_inside(midpoint)
            return jnp.where(inside, midpoint, bracket[0]), jnp.where(inside, bracket[1], midpoint)

        times = jnp.linspace(0, 1, self.probes + 1) * limit
        is_outside = ~jax.vmap(is_inside)(times[1:])
        index = is_outside.argmax()
        step_count = jnp.finfo(jnp.result_type(float)).nmant + 2 - self.probes.bit_length()
        low, high = jax.lax.fori_loop(0, step_count, bisect, (times[index], times[index + 1]))
        wall = jnp.nan_to_num(self.constraints(point + high * direction), nan=-jnp.inf).argmin()
        normal = self.gradient(point + low * direction, wall)
        return jnp.where(is_outside.any(), low, jnp.inf), normal


def _evaluate_constraints(g: Callable[..., Any], point: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return jnp.concatenate([jnp.ravel(margin) for margin in jax.tree.leaves(g(point))])


def _compute_gradient(g: Callable[..., Any], point: jax.Array, index: jax.Array) -> jax.Array:
    # Reverse mode is cheaper, but it propagates a NaN derivative from any other constraint.
    differentiate = jax.jacfwd if len(point) <= _MAX_FORWARD_MODE_DIM else jax.grad
    return differentiate(lambda x: _evaluate_constraints(g, x)[index])(point)


@jax.jit
def _compute_start_status(region: Region) -> jax.Array:
    return PreconditionedRegion(region).fit_axis_scales().status


@pytree_dataclass
class _TracedBody:
    contains: TracedFunction
    next_wall: TracedFunction


def _trace_body(body: Body, start: jax.Array) -> _TracedBody:
    point, limit = (jax.ShapeDtypeStruct(shape, start.dtype) for shape in (start.shape, ()))
    use_full_precision = jax.default_matmul_precision("highest")
    return _TracedBody(
        TracedFunction(use_full_precision(lambda *x: body.contains(*x)), point),
        TracedFunction(use_full_precision(lambda *x: body.next_wall(*x)), point, point, limit),
    )


@pytree_dataclass
class PreconditionedRegion(AffineCoordinates):
    """Any `Body` in affine coordinates, whose origin is initially the body's `start`."""

    body: Body | _TracedBody
    origin: jax.Array  # [dim]
    frame: jax.Array  # [dim, dim]
    inverse_frame: jax.Array  # [dim, dim]
    status: jax.Array

    may_be_unbounded: ClassVar[bool] = True

    def __init__(self, body: Body) -> None:
        origin = as_floats("start", body.start)
        if origin.ndim != 1:
            raise ValueError(f"start must have shape [dim]; got {origin.shape}")
        init_fields(
            self,
            body=_trace_body(body, origin) if has_user_code(body) else body,
            origin=origin,
            frame=jnp.eye(len(origin)),
            inverse_frame=jnp.eye(len(origin)),
            status=jnp.int32(Status.OK),
        )

    def fit_axis_scales(self) -> Self:
        """Return a copy whose frame is the body's extent along each axis, within a factor of 2."""
        directions = jnp.vstack([self.frame, -self.frame])

        def double_extents(exponent: int, extents: jax.Array) -> jax.Array:
            distance = jnp.ldexp(jnp.ones(()), exponent)
            is_inside = jax.vmap(self.body.contains)(self.origin[None] + distance * directions)
            return jnp.where(is_inside & (2 * extents == distance), distance, extents)

        min_extent = 2.0 ** -(_MAX_EXPONENT + 1)
        extents = jax.lax.fori_loop(
            -_MAX_EXPONENT, _MAX_EXPONENT + 1, double_extents, jnp.full(len(directions), min_extent)
        )
        widths = extents.reshape(2, -1).sum(axis=0) / 2
        return replace_fields(
            self,
            frame=jnp.diag(widths),
            inverse_frame=jnp.diag(1 / widths),
            status=get_first_failure(
                (~jnp.isfinite(self.origin).all(), Status.NOT_FINITE),
                (~self.body.contains(self.origin) | (widths == min_extent).any(), Status.OUTSIDE),
                (extents.max() == 2.0**_MAX_EXPONENT, Status.UNBOUNDED),
            ),
        )

    @property
    def ray_size(self) -> int:
        return 16 * self.size

    def find_initial_point(self) -> InitialPoint:
        return InitialPoint(jnp.zeros(self.size), jnp.ones(()) / 2, self.status)

    def contains(self, point: jax.Array) -> jax.Array:
        return self.body.contains(self.to_user_coordinates(point))

    def create_ray(self, point: jax.Array, gaussian: jax.Array) -> Ray:
        return Ray(point, normalize(gaussian))

    def get_point(self, ray: Ray) -> jax.Array:
        return ray.position

    def next_wall(self, ray: Ray, limit: ArrayLike) -> tuple[jax.Array, jax.Array]:
        point, direction = self.to_user_coordinates(ray.position), dot(self.frame, ray.velocity)
        distance, normal = self.body.next_wall(point, direction, jnp.asarray(limit, point.dtype))
        normal = dot(normal / jnp.abs(normal).max(), self.frame)
        normal = normalize(normal / jnp.abs(normal).max())
        # A NaN distance rejects the trajectory. If no wall is hit, the normal is not used.
        has_invalid_normal = (distance < limit) & jnp.isnan(normal).any()
        return jnp.where(has_invalid_normal, jnp.nan, distance), jnp.nan_to_num(normal)

    def reflect(self, ray: Ray, wall: jax.Array) -> Ray:
        return ray._replace(velocity=ray.velocity - 2 * dot(ray.velocity, wall) * wall)

    def precondition(
        self, samples: jax.Array, points: jax.Array
    ) -> tuple[Self, jax.Array, jax.Array]:
        """The stretch is NaN if the float type cannot resolve `samples`."""
        whitening = Whitening.from_samples(samples)
        region = replace_fields(
            self,
            origin=self.to_user_coordinates(whitening.mean),
            frame=dot(self.frame, whitening.frame),
            inverse_frame=dot(whitening.inverse_frame, self.inverse_frame),
        )
        magnitudes = jnp.abs(self.to_user_coordinates(samples)).max(axis=0)
        spacings = jnp.finfo(jnp.result_type(float)).eps * magnitudes
        whitened_spacing = jnp.linalg.norm(region.inverse_frame * spacings[None], axis=1).max()
        is_spreading = jnp.linalg.norm(whitening.frame, axis=0).min() > 2
        is_resolved = whitened_spacing < jnp.where(
            is_spreading, CONFIG.max_spreading_float_spacing, CONFIG.max_float_spacing
        )
        stretch = jnp.where(is_resolved, whitening.stretch, jnp.nan)
        return region, whitening.whiten(points), stretch
