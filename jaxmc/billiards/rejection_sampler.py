"""Rejection sampling: exact, independent draws from a body, at a cost inverse to its volume."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.tree_util import Partial

from jaxmc._math import dot, normalize
from jaxmc._validation import as_count, as_floats, is_traced
from jaxmc.billiards.polytope import Polytope, Slabs
from jaxmc.billiards.region import Body, PreconditionedRegion
from jaxmc.billiards.samples import MAX_RESULT_SIZE, Samples
from jaxmc.billiards.version_space import VersionSpace, find_analytic_center
from jaxmc.status import Status, get_first_failure, mask_invalid, report_failure


@dataclasses.dataclass(frozen=True)
class RejectionConfig:
    """Each value is a heuristic. Probes are points outside `box`, none of which may be inside."""

    batch_size: int = 4096
    probes_per_batch: int = 1024
    min_probe_batches: int = 64
    probe_distance_range: tuple[float, float] = (1e-4, 8.0)  # from a face, in half-widths of `box`


_CONFIG = RejectionConfig()

_Proposals = tuple[jax.Array, jax.Array]  # [batch_size, dim] points, and which are inside


class _RejectionState(NamedTuple):
    points: jax.Array  # [draws, dim]
    accepted_count: jax.Array
    batch_count: jax.Array


def rejection(
    key: jax.Array,
    body: Polytope | VersionSpace | Body,
    draws: int = 1000,
    max_proposals: int = 100_000_000,
    *,
    box: tuple[Any, Any] | None = None,
) -> Samples:
    """Draw uniformly from `body` by rejection sampling; `points` is `[draws, dim]`.

    Args:
        key: A JAX random key.
        body: Proposals come from the prior of a `VersionSpace`, from a box fitted to a `Polytope`,
            or for any other body from `box`.
        draws: The number of accepted proposals to return. Static.
        max_proposals: If these give fewer than `draws`, the status is `TOO_RARE`. Static.
        box: `(low, high)`, scalars or `[dim]`. If `body` extends outside it, the status is
            `BOX_TOO_SMALL`.

    Returns:
        `Samples`, with any failure in `status`. Outside `jit` a failure also gives a warning, or a
        `ValueError` for `BOX_TOO_SMALL`.
    """
    draws = as_count("draws", draws)
    max_batches = -(-as_count("max_proposals", max_proposals, maximum=2**42) // _CONFIG.batch_size)
    if draws > max_batches * _CONFIG.batch_size:
        raise ValueError(f"draws={draws:,} exceeds max_proposals={max_proposals:,}.")
    if isinstance(body, VersionSpace | Polytope) != (box is None):
        raise ValueError(
            "Give box=(low, high) for a Region or your own body, and for no other; "
            f"got box={box} for a {type(body).__name__}."
        )
    status, probe = jnp.int32(Status.OK), None
    if isinstance(body, VersionSpace):
        propose, status = Partial(_propose_from_prior, body), _compute_feasibility_status(body)
    elif isinstance(body, Polytope):
        propose = Partial(_propose_from_box, body.slabs, *_fit_bounding_box(body.slabs))
    else:
        region = PreconditionedRegion(body)
        low, high = _as_box(box, region.size)
        propose = Partial(_propose_from_box, region, low - region.origin, jnp.diag(high - low))
        probe = Partial(_probe_outside_box, region, low, high)
        status = get_first_failure(
            (~jnp.isfinite(high - low).all(), Status.NOT_FINITE),
            (((region.origin < low) | (region.origin > high)).any(), Status.BOX_TOO_SMALL),
        )
    is_spherical = isinstance(body, VersionSpace)
    samples = _run_rejection(key, propose, probe, status, draws, max_batches, is_spherical)
    report_failure(samples.status)
    return samples


def _as_box(box: Any, dim: int) -> tuple[jax.Array, jax.Array]:
    limits = [as_floats("box", limit) for limit in box]
    if len(limits) != 2 or any(limit.shape not in ((), (1,), (dim,)) for limit in limits):
        shapes = [limit.shape for limit in limits]
        raise ValueError(f"box must be (low, high), scalars or of shape ({dim},); got {shapes}.")
    low, high = (jnp.broadcast_to(limit, dim) for limit in limits)
    if not (is_traced(low, high) or jnp.all((low < high) & jnp.isfinite(high - low))):
        raise ValueError(f"box must be finite, with low < high; got low={low} and high={high}.")
    return low, high


def _probe_outside_box(
    region: PreconditionedRegion, low: jax.Array, high: jax.Array, key: jax.Array, mean: jax.Array
) -> jax.Array:
    """Whether the body contains any of a batch of points outside the box.

    Each is a point on a face, moved away from the center by a log-uniform factor. Near probes find
    a body that crosses a face, and far probes a separate component. Half of the points are uniform.
    In many dimensions those miss a small cap, so the rest are contracted by a uniform factor
    toward the projection of the draws' `mean` or of the body's start.
    """
    point_key, axis_key, distance_key, contraction_key = jax.random.split(key, 4)
    count = _CONFIG.probes_per_batch
    center, radii = (low + high)[None] / 2, (high - low)[None] / 2
    offsets = jax.random.uniform(point_key, (count, region.size), minval=-1)
    signs = jnp.sign(offsets)
    anchors = jnp.tile((jnp.stack([mean, region.origin]) - center) / radii, (count // 2, 1))
    factors = jnp.minimum(jax.random.uniform(contraction_key, (count, 1), maxval=2), 1)
    offsets = anchors + factors * (offsets - anchors)
    axes = jax.random.randint(axis_key, (count, 1), 0, region.size)
    offsets = jnp.where(axes == jnp.arange(region.size)[None], signs, offsets)
    minval, maxval = np.log(_CONFIG.probe_distance_range)
    log_distances = jax.random.uniform(distance_key, (count, 1), minval=minval, maxval=maxval)
    probes = center + (1 + jnp.exp(log_distances)) * offsets * radii
    rounding_error = 4 * jnp.finfo(probes.dtype).eps * (jnp.abs(center) + radii)
    is_outside = (jnp.abs(probes - center) > radii + rounding_error).any(axis=1)
    return (is_outside & jax.vmap(region.body.contains)(probes)).any()


@functools.partial(jax.jit, static_argnames=("draw_count", "max_batches", "is_spherical"))
def _run_rejection(
    key: jax.Array,
    propose: Callable[[jax.Array], _Proposals],
    probe: Callable[[jax.Array, jax.Array], jax.Array] | None,
    status: jax.Array,
    draw_count: int,
    max_batches: int,
    is_spherical: bool,
) -> Samples:
    def run_batch(state: _RejectionState) -> _RejectionState:
        proposals, is_inside = propose(jax.random.fold_in(key, state.batch_count))
        indices = jnp.where(is_inside, state.accepted_count + jnp.cumsum(is_inside) - 1, draw_count)
        return _RejectionState(
            state.points.at[indices].set(proposals, mode="drop"),
            state.accepted_count + is_inside.sum(dtype=jnp.int32),
            state.batch_count + 1,
        )

    def should_continue(state: _RejectionState) -> jax.Array:
        is_running = (state.accepted_count < draw_count) & (state.batch_count < max_batches)
        return is_running & (status == Status.OK)

    dim = jax.eval_shape(propose, key)[0].shape[1]
    as_count("draws * dim", draw_count * dim, maximum=MAX_RESULT_SIZE)
    state = _RejectionState(jnp.zeros((draw_count, dim)), jnp.int32(0), jnp.int32(0))
    points, accepted_count, batch_count = jax.lax.while_loop(should_continue, run_batch, state)
    if probe is not None:
        mean = points.sum(axis=0) / jnp.clip(accepted_count, 1, draw_count)
        exceeds_box = jax.lax.fori_loop(
            0,
            jnp.maximum(batch_count, _CONFIG.min_probe_batches),
            lambda index, found: found | probe(jax.random.fold_in(key, batch_count + index), mean),
            False,
        )
        status = get_first_failure(status, (exceeds_box, Status.BOX_TOO_SMALL))
    status = get_first_failure(status, (accepted_count < draw_count, Status.TOO_RARE))
    points = mask_invalid(status == Status.OK, points)
    rejection_rate = 1 - accepted_count / batch_count / _CONFIG.batch_size
    if is_spherical:
        return Samples(normalize(points), jnp.linalg.norm(points, axis=1), rejection_rate, status)
    return Samples(points, jnp.ones(draw_count), rejection_rate, status)


@jax.jit
def _compute_feasibility_status(space: VersionSpace) -> jax.Array:
    return find_analytic_center(space)[1]


def _propose_from_prior(space: VersionSpace, key: jax.Array) -> _Proposals:
    proposals = jax.random.normal(key, (_CONFIG.batch_size, space.size))
    return proposals[:, : space.dim], jax.vmap(space.contains)(proposals)


def _propose_from_box(
    body: Slabs | PreconditionedRegion, corner: jax.Array, edges: jax.Array, key: jax.Array
) -> _Proposals:
    proposals = corner[None] + dot(jax.random.uniform(key, (_CONFIG.batch_size, body.size)), edges)
    return body.to_user_coordinates(proposals), jax.vmap(body.contains)(proposals)


def _fit_bounding_box(slabs: Slabs) -> tuple[jax.Array, jax.Array]:
    """Return a corner and the edges of a bounding parallelotope, parallel to near walls."""
    if is_traced(slabs):
        raise TypeError("body is a traced Polytope, but rejection fits its box on the host.")
    normals, low, high = (np.asarray(x, float) for x in (slabs.normals, slabs.low, slabs.high))
    scaled_normals = normals / np.minimum(high, -low)[:, None]
    pivots = scipy.linalg.qr(scaled_normals.T, pivoting=True, mode="r")[1]
    axes = normals[pivots[: slabs.size]]
    minima, maxima = (
        np.array([axis @ slabs.minimize_linear(sign * axis) for axis in axes]) for sign in (1, -1)
    )
    edges = np.linalg.inv(axes).T
    return jnp.asarray(minima @ edges), jnp.asarray((maxima - minima)[:, None] * edges)
