"""The billiard sampler: parallel Markov chains, uniform on a body (Rujan 1997)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc._math import normalize
from jaxmc._validation import as_count, is_traced
from jaxmc.billiards.adaptation import Rays, draw_next_noise, move_rays, run_warm_up
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.polytope import Polytope, Slabs
from jaxmc.billiards.preconditioning import PreconditionedBody
from jaxmc.billiards.region import Body, PreconditionedRegion
from jaxmc.billiards.samples import MAX_RESULT_SIZE, Samples, compute_rounding_tolerance
from jaxmc.billiards.trajectory import jitter_length, trace_vertices
from jaxmc.billiards.version_space import PreconditionedVersionSpace, VersionSpace
from jaxmc.status import Status, check, get_first_failure, mask_invalid, report_failure

_DEFAULT_MAX_BOUNCES = 20_000


class _SamplingState(NamedTuple):
    rays: Rays
    outputs: tuple[jax.Array, jax.Array, jax.Array]  # points, norms, bounces: [rays, draws, ...]
    rejection_counts: jax.Array  # [padded rays]
    offset_sums: jax.Array  # [padded rays, preconditioned size], from the rays' initial mean
    squared_offset_sums: jax.Array  # [padded rays, preconditioned size]


def billiard(
    key: jax.Array,
    body: Polytope | VersionSpace | Body,
    rays: int = 64,
    draws: int = 1000,
    max_bounces: int = _DEFAULT_MAX_BOUNCES,
) -> Samples:
    """Draw uniformly from `body` with parallel rays; `points` is `[rays, draws, dim]`.

    Each ray is a Markov chain. A step follows a uniform direction for a random length, and reflects
    at the walls (Rujan 1997). A discarded warm-up preconditions the body, and adapts the length so
    that one trajectory crosses it.

    Args:
        key: A JAX random key.
        body: A `Polytope`, `VersionSpace`, `Region` or any `Body`.
        rays: The number of chains. Static.
        draws: The number of draws per chain. Static.
        max_bounces: A trajectory with more bounces is rejected. Static.

    Returns:
        `Samples`, with any failure in `status`. Outside `jit` a failure also gives a warning, or a
        `ValueError` for a body that is unbounded or whose start is outside.
    """
    draws = as_count("draws", draws)
    samples = advance(init(key, body, rays, max_bounces), draws)[1]
    report_failure(samples.status)
    return samples


def init(
    key: jax.Array,
    body: Polytope | VersionSpace | Body,
    rays: int = 64,
    max_bounces: int = _DEFAULT_MAX_BOUNCES,
) -> Rays:
    """Run the warm-up of `billiard`, with the same arguments, and return the sampler's state."""
    rays = as_count("rays", rays, maximum=2**24)
    max_bounces = as_count("max_bounces", max_bounces, maximum=2**30)
    if isinstance(body, Polytope):
        origin = body.slabs.origin
        if origin.ndim > 1:
            raise ValueError(
                f"body is a batch of polytopes, of shape {origin.shape[:-1]}. "
                "Map over it with jax.vmap."
            )
        if origin.dtype != jnp.result_type(float):
            raise ValueError(
                f"body was built in {origin.dtype}, and jax_enable_x64 has changed since. "
                "Rebuild it."
            )
        return _init_rays(key, body.slabs, rays, max_bounces)
    if isinstance(body, VersionSpace):
        return _init_rays(key, body, rays, max_bounces)
    if isinstance(body, Body):
        return _init_rays(key, PreconditionedRegion(body), rays, max_bounces)
    raise TypeError(
        "body must be a Polytope, a VersionSpace, a Region, or an object with start, "
        f"contains and next_wall; got {type(body).__name__}."
    )


@jax.jit
def step(state: Rays) -> tuple[Rays, Samples]:
    """Return the next state and one draw per ray; `points` is `[rays, 1, dim]`."""
    return advance(state, 1)


@functools.partial(jax.jit, static_argnames="draws")
def advance(state: Rays, draws: int) -> tuple[Rays, Samples]:
    """Return the state after `draws` steps, and their draws; `points` is `[rays, draws, dim]`."""
    state, samples, between_fraction = _draw_samples(state, as_count("draws", draws))
    threshold = max(CONFIG.max_between_variance_fraction, CONFIG.max_autocorrelation_time / draws)
    status = get_first_failure(samples.status, (between_fraction > threshold, Status.NOT_MIXED))
    return state, samples._replace(status=status)


@functools.partial(jax.jit, static_argnames="bounces")
def paths(state: Rays, bounces: int = 32) -> jax.Array:
    """Return the vertices of the next trajectory of each ray, `[rays, bounces + 2, dim]`.

    They are its start, up to `bounces` reflection points, and its end, repeated as padding. In a
    version space, arcs of great circles join them; with noise, they are projected onto `w`.
    """
    noise, segment_count = draw_next_noise(state), as_count("bounces", bounces) + 1
    length = jitter_length(state.length, noise.uniforms[0, 0])
    vertices = trace_vertices(state.arena, state.inner, noise.gaussian, length, segment_count)
    points = _to_output(state, jnp.concatenate([state.inner[None], vertices])).swapaxes(0, 1)
    return normalize(points) if isinstance(state.arena, VersionSpace) else points


def bayes_point(
    key: jax.Array, version_space: VersionSpace, rays: int = 64, draws: int = 64
) -> jax.Array:
    """Estimate the Bayes point, the normalized mean of `version_space`, by `billiard`.

    Args:
        key: A JAX random key.
        version_space: The hypotheses to average.
        rays: The number of chains. Static.
        draws: The number of draws per chain. Static.

    Returns:
        A `[dim]` unit vector. It has no status, so a failure raises a `ValueError`. Under `jit` or
        `vmap` a failure gives NaN, and `billiard` gives its status.
    """
    if not isinstance(version_space, VersionSpace):
        raise TypeError(
            f"version_space must be a VersionSpace; got {type(version_space).__name__}."
        )
    samples = advance(init(key, version_space, rays), draws)[1]
    if not is_traced(samples):
        check(samples.status)
    return mask_invalid(samples.status == Status.OK, samples.mean_direction)


@functools.partial(jax.jit, static_argnames=("rays", "draws"))
def sample_without_rounding(key: jax.Array, space: VersionSpace, rays: int, draws: int) -> Samples:
    """`billiard` with no preconditioning or mixing test, which cost too much in a short run."""
    body = PreconditionedVersionSpace(space, precondition=False)
    state = run_warm_up(key, body, rays, _DEFAULT_MAX_BOUNCES, precondition=False)
    return _draw_samples(state, draws)[1]._replace(bounces=None)


@functools.partial(jax.jit, static_argnames=("ray_count", "max_bounces"))
def _init_rays(
    key: jax.Array,
    body: Slabs | VersionSpace | PreconditionedRegion,
    ray_count: int,
    max_bounces: int,
) -> Rays:
    prepared: PreconditionedBody
    if isinstance(body, VersionSpace):
        prepared = PreconditionedVersionSpace(body, precondition=True)
    else:
        prepared = body.cache_normals() if isinstance(body, Slabs) else body.fit_axis_scales()
    return run_warm_up(key, prepared, ray_count, max_bounces, precondition=True)


def _draw_samples(rays: Rays, draw_count: int) -> tuple[Rays, Samples, jax.Array]:
    """Return the state, the draws, and the largest between-ray fraction of a variance."""
    body, ray_count, measured_size = rays.arena, rays.count, rays.arena.preconditioned_size
    dim = _to_output(rays, rays.inner).shape[-1]
    as_count("rays * draws * dim", ray_count * draw_count * dim, maximum=MAX_RESULT_SIZE)
    initial_mean = rays.inner[:, :measured_size].mean(axis=0, keepdims=True)

    def record_draw(index: jax.Array, state: _SamplingState) -> _SamplingState:
        rays, trajectories, noise = move_rays(state.rays)
        points, norms = _to_output(rays, trajectories.points), jnp.ones(ray_count)
        if isinstance(body, VersionSpace):
            # A Gaussian's norm is independent of its direction, so it can serve as the radius.
            radii = jnp.linalg.norm(noise.gaussian[:ray_count] * body.in_use[None], axis=1)
            points, norms = normalize(points), radii * jnp.linalg.norm(points, axis=1)
        offsets = trajectories.points[:, :measured_size] - initial_mean

        def write_column(output: jax.Array, column: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(output, column, index, axis=1)

        columns = points, norms, trajectories.bounce_counts[:ray_count]
        return _SamplingState(
            rays,
            jax.tree.map(write_column, state.outputs, columns),
            state.rejection_counts + trajectories.is_rejected,
            state.offset_sums + offsets,
            state.squared_offset_sums + offsets**2,
        )

    shape, zeros = (ray_count, draw_count), jnp.zeros((len(rays.inner), measured_size))
    outputs = jnp.zeros((*shape, dim)), jnp.zeros(shape), jnp.zeros(shape, jnp.int32)
    state = _SamplingState(rays, outputs, jnp.zeros(len(zeros), jnp.int32), zeros, zeros)
    state = jax.lax.fori_loop(0, draw_count, record_draw, state)
    (points, norms, bounces), ray_means = state.outputs, state.offset_sums / draw_count
    rejection_rate = state.rejection_counts.mean(dtype=float) / draw_count
    samples = Samples(points, norms, rejection_rate, rays.status, bounces)
    variances = state.squared_offset_sums.mean(axis=0) / draw_count - ray_means.mean(axis=0) ** 2
    is_varying = variances > compute_rounding_tolerance(initial_mean[0]) ** 2
    return state.rays, samples, jnp.where(is_varying, ray_means.var(axis=0) / variances, 0).max()


def _to_output(rays: Rays, points: jax.Array) -> jax.Array:
    """Convert internal `points` to `[..., rays.count, dim]`, or to NaN after a failure."""
    points = rays.arena.to_user_coordinates(points[..., : rays.count, :])
    if isinstance(rays.arena, VersionSpace):
        points = points[..., : rays.arena.dim]
    return mask_invalid(rays.status == Status.OK, points)
