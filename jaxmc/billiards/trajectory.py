"""Billiard trajectories: the ray loop, and the geometry that several bodies share.

A trajectory with a uniform direction and an independent length leaves the uniform distribution on
any body invariant.
"""

import abc
import functools
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc._math import dot, normalize
from jaxmc._pytree import replace_fields

_MAX_CACHED_WALLS = 2048  # the cache is quadratic in the walls: 16 to 32 MB at this limit
_MAX_PACKED_VALUES = 512  # so that an index overwrites at most 9 bits of a mantissa


class Ray(NamedTuple):
    """A moving point in ray coordinates: any linear coordinates in which bounces are cheap."""

    position: jax.Array
    velocity: jax.Array


class RayGeometry(Protocol):
    """The operations on a body that the ray loop needs."""

    @property
    def size(self) -> int:
        """The length of a point."""

    def create_ray(self, point: jax.Array, gaussian: jax.Array) -> Ray:
        """Return a unit-speed ray from `point`, along the feasible projection of `gaussian`."""

    def next_wall(self, ray: Ray, limit: ArrayLike) -> tuple[jax.Array, Any]:
        """Return the distance to the first wall, exact if below `limit`, and that wall."""

    def advance(self, ray: Ray, distance: jax.Array) -> Ray:
        """Move `ray` by `distance`, ignoring walls."""

    def reflect(self, ray: Ray, wall: Any) -> Ray:
        """Reflect the velocity of `ray` in `wall`."""

    def get_point(self, ray: Ray) -> jax.Array:
        """Convert the position of `ray` to a `[size]` point."""

    def contains(self, point: jax.Array) -> jax.Array:
        """Whether `point` is on the inner side of every wall."""


class StepNoise(NamedTuple):
    """The random numbers of one step of one ray."""

    gaussian: jax.Array  # [size]
    uniforms: jax.Array  # [2]


class Trajectories(NamedTuple):
    """The end points of a batch of trajectories. A rejected one returns its start."""

    points: jax.Array  # [rays, size]
    is_rejected: jax.Array  # [rays]
    bounce_counts: jax.Array  # [rays]


class _TraceState(NamedTuple):
    ray: Ray
    remaining_length: jax.Array
    bounce_count: jax.Array


def draw_step_noise(key: jax.Array, body: RayGeometry, count: int) -> StepNoise:
    """Return `count` rows of noise. One flat draw compiles faster than several shaped ones."""
    normals = jax.random.normal(key, (count * (body.size + 2),)).reshape(count, -1)
    return StepNoise(normals[:, 2:], (1 + jax.lax.erf(normals[:, :2] / 2**0.5)) / 2)


def jitter_length(max_length: ArrayLike, uniform: jax.Array) -> jax.Array:
    """Return a length in `[max_length / 2, max_length]`. A fixed length could be periodic."""
    return max_length * (1 + uniform) / 2


def trace_rays(
    body: RayGeometry,
    points: jax.Array,
    gaussians: jax.Array,
    lengths: jax.Array,
    max_bounces: ArrayLike,
) -> Trajectories:
    """Trace a ray from each of the `[rays, size]` `points`, for `lengths` (`[rays]` or a scalar).

    A trajectory is rejected if it exceeds `max_bounces`, or if rounding error ends it outside.
    """

    def should_continue(carry: tuple[_TraceState, jax.Array]) -> jax.Array:
        state, segment_count = carry
        return (state.remaining_length > 0).any() & (segment_count <= max_bounces)

    # One loop for all rays, as a vmapped loop would select over every array at every iteration.
    # Two segments per iteration halve its fixed cost.
    state, _ = jax.lax.while_loop(
        should_continue,
        lambda carry: (_trace_segment(body, _trace_segment(body, carry[0])), carry[1] + 2),
        (_init_trace(body, points, gaussians, lengths), jnp.int32(0)),
    )
    end_points = jax.vmap(body.get_point)(state.ray)
    is_complete = (state.remaining_length <= 0) & (state.bounce_count <= max_bounces)
    is_accepted = is_complete & jax.vmap(body.contains)(end_points)
    return Trajectories(
        jnp.where(is_accepted[:, None], end_points, points), ~is_accepted, state.bounce_count
    )


def trace_vertices(
    body: RayGeometry, points: jax.Array, gaussians: jax.Array, lengths: jax.Array, count: int
) -> jax.Array:
    """Return the ends of the first `count` segments of `trace_rays`, `[count, rays, size]`."""

    def record_segment(state: _TraceState, _: None) -> tuple[_TraceState, jax.Array]:
        state = _trace_segment(body, state)
        return state, jax.vmap(body.get_point)(state.ray)

    initial_state = _init_trace(body, points, gaussians, lengths)
    return jax.lax.scan(record_segment, initial_state, length=count)[1]


def _init_trace(
    body: RayGeometry, points: jax.Array, gaussians: jax.Array, lengths: jax.Array
) -> _TraceState:
    rays, ray_count = jax.vmap(body.create_ray)(points, gaussians), len(points)
    return _TraceState(rays, jnp.broadcast_to(lengths, ray_count), jnp.zeros(ray_count, jnp.int32))


@functools.partial(jax.vmap, in_axes=(None, 0))
def _trace_segment(body: RayGeometry, state: _TraceState) -> _TraceState:
    distance, wall = body.next_wall(state.ray, state.remaining_length)
    hits_wall = distance < state.remaining_length
    distance = jnp.minimum(distance, state.remaining_length)
    # A finished ray is reflected too, which is harmless because its remaining length is 0.
    ray = body.reflect(body.advance(state.ray, distance), wall)
    return _TraceState(ray, state.remaining_length - distance, state.bounce_count + hits_wall)


def find_maximum(values: jax.Array, is_signed: bool) -> tuple[jax.Array, jax.Array]:
    """Return the maximum of `values` and its index. XLA's CPU code vectorizes max, not argmax.

    With `is_signed=False`, `values` must be non-negative.
    """
    count, bit_count = len(values), jnp.finfo(values.dtype).bits
    if count > _MAX_PACKED_VALUES:
        maximum = values.max()
        indices = jnp.where(values == maximum, jnp.arange(count, dtype=float), 0)
        return maximum, indices.max().astype(jnp.int32)
    # One pass suffices if each index overwrites the low bits of its value. If that selects the
    # second of two nearly tied walls, the ray hits the first one next, at a distance of 0.
    packed = jax.lax.bitcast_convert_type(values, f"int{bit_count}")
    if is_signed:  # the bit patterns of negative floats sort in reverse
        packed ^= (packed >> (bit_count - 1)) & (2 ** (bit_count - 1) - 1)
    index_mask = 2 ** (count - 1).bit_length() - 1
    packed = (packed & ~index_mask) | jnp.arange(count, dtype=packed.dtype)
    lane_count = 16
    starts = [*range(0, count - lane_count, lane_count), max(count - lane_count, 0)]
    lanes = functools.reduce(jnp.maximum, (packed[start : start + lane_count] for start in starts))
    index = (lanes.max() & index_mask).astype(jnp.int32)
    return values[index], index


class FlatWalls(abc.ABC):
    """Reflection for a body whose walls are hyperplanes.

    Its ray coordinates begin with the margin to each wall. Margins are linear in a point, so they
    move with the ray and are never recomputed.
    """

    normals: jax.Array  # [walls, ...]
    ray_normals: jax.Array | None  # [walls, ray coordinates], set by `cache_normals`

    @property
    def wall_count(self) -> int:
        return self.normals.shape[-2]

    @abc.abstractmethod
    def to_ray_coordinates(self, vector: jax.Array) -> jax.Array:
        """Convert a `[size]` point or direction."""

    @abc.abstractmethod
    def normal(self, wall: jax.Array) -> jax.Array:
        """Return the unit normal at index `wall`, `[size]`."""

    def reflect(self, ray: Ray, wall: jax.Array) -> Ray:
        cache = self.ray_normals
        normal = self._compute_ray_normal(wall) if cache is None else cache[wall]
        return ray._replace(velocity=ray.velocity - 2 * ray.velocity[wall] * normal)

    def cache_normals(self) -> Self:
        """Return a copy in which a bounce costs O(walls + dim) instead of O(walls * dim)."""
        if self.wall_count > _MAX_CACHED_WALLS:
            return self
        ray_normals = jax.vmap(self._compute_ray_normal)(jnp.arange(self.wall_count))
        return replace_fields(self, ray_normals=ray_normals)

    def _compute_ray_normal(self, wall: jax.Array) -> jax.Array:
        return self.to_ray_coordinates(self.normal(wall))


def project_to_tangent(point: jax.Array, direction: jax.Array) -> jax.Array:
    """Return the unit tangent of the unit sphere at `point` that is nearest to `direction`."""
    return normalize(direction - dot(direction, point) * point)


def advance_on_sphere(ray: Ray, distance: jax.Array) -> Ray:
    """Move `ray` along its great circle by `distance` radians."""
    cos, sin = jnp.cos(distance), jnp.sin(distance)
    return Ray(cos * ray.position + sin * ray.velocity, cos * ray.velocity - sin * ray.position)


def find_wall_on_sphere(margins: jax.Array, rates: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the first angle in `[0, pi]` at which a margin reaches 0, and that margin's index.

    A margin follows `margin * cos(t) + rate * sin(t)`, so it is zero where
    `cot(t) = -rate / margin`. The cotangent decreases on (0, pi), so the largest comes first.
    """
    cotangents = jnp.where(rates == 0, -jnp.inf, -rates / jnp.maximum(margins, 1e-30))
    cotangent, wall = find_maximum(cotangents, is_signed=True)
    return jnp.arctan(1 / cotangent) + jnp.where(cotangent < 0, jnp.pi, 0), wall
