"""The Markov transition of all rays, and the warm-up that adapts its length and coordinates."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc._pytree import pytree_dataclass, replace_fields, static_field
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.preconditioning import PreconditionedBody, estimate_major_width
from jaxmc.billiards.trajectory import (
    StepNoise,
    Trajectories,
    draw_step_noise,
    jitter_length,
    trace_rays,
)
from jaxmc.status import Status


@pytree_dataclass
class Rays:
    """The sampler's state between two steps, from `init`. Pass it to `step` or `advance`.

    Attributes:
        key: The random key of the next step.
        arena: The body in internal, preconditioned coordinates.
        inner: The rays' points in those coordinates, `[at least count, size]`. The rows after the
            first `count` serve the warm-up or pad the last block.
        length: The maximum trajectory length. It is 0 after a failure, so that steps cost nothing.
        most_bounces: A trajectory with more bounces is rejected.
        status: The `Status` of the warm-up.
        count: The number of rays whose draws are returned.
    """

    key: jax.Array
    arena: PreconditionedBody
    inner: jax.Array
    length: jax.Array
    most_bounces: jax.Array
    status: jax.Array
    count: int = static_field()


class _WarmUpState(NamedTuple):
    rays: Rays
    window_count: jax.Array
    stable_step_count: jax.Array  # since the last window that changed the length or coordinates
    mean_bounces: jax.Array  # per trajectory, in the last window


def draw_next_noise(rays: Rays) -> StepNoise:
    """Return the noise that `move_rays(rays)` uses."""
    return draw_step_noise(jax.random.split(rays.key)[1], rays.arena, len(rays.inner))


def move_rays(rays: Rays) -> tuple[Rays, Trajectories, StepNoise]:
    """Move every ray once. All share one length, so that they need similar numbers of bounces."""
    body, noise = rays.arena, draw_next_noise(rays)
    length = jitter_length(rays.length, noise.uniforms[0, 0])

    def trace_block(block: tuple[jax.Array, jax.Array]) -> Trajectories:
        return trace_rays(body, *block, length, rays.most_bounces)

    if (block_count := _count_blocks(body, len(rays.inner))) == 1:
        proposals = trace_block((rays.inner, noise.gaussian))
    else:
        blocks = (x.reshape(block_count, -1, body.size) for x in (rays.inner, noise.gaussian))
        proposals = jax.lax.map(trace_block, tuple(blocks))
        proposals = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), proposals)
    # The Metropolis test, for coordinates in which the target density is not constant.
    log_ratio = body.compute_log_density(proposals.points) - body.compute_log_density(rays.inner)
    is_rejected = jnp.log(noise.uniforms[:, 1]) > log_ratio
    points = jnp.where(is_rejected[:, None], rays.inner, proposals.points)
    rays = replace_fields(rays, key=jax.random.split(rays.key)[0], inner=points)
    is_rejected = proposals.is_rejected | is_rejected
    return rays, Trajectories(points, is_rejected, proposals.bounce_counts), noise


def run_warm_up(
    key: jax.Array, body: PreconditionedBody, ray_count: int, max_bounces: int, precondition: bool
) -> Rays:
    """Run windows of steps from the body's initial point, until the adaptation is stable.

    Each window refits the trajectory length and, if `precondition`, the coordinates.
    """
    initial = body.find_initial_point()
    min_ray_count = max(ray_count, CONFIG.min_ray_count)
    block_count = _count_blocks(body, min_ray_count)
    padded_ray_count = block_count * math.ceil(min_ray_count / block_count)
    measured_ray_count = min(padded_ray_count, CONFIG.max_measured_rays)
    window_length, required_stable_steps = 1, CONFIG.min_stable_steps
    if precondition:
        sample_count = min(24 * body.preconditioned_size, max(4 * body.preconditioned_size, 2048))
        window_length = max(CONFIG.min_stable_steps, math.ceil(sample_count / measured_ray_count))
        # More rays would reveal a smaller bias from the start, and a step may only halve that bias.
        required_stable_steps += padded_ray_count.bit_length()

    def record_step(rays: Rays, _: None) -> tuple[Rays, tuple[jax.Array, ...]]:
        rays, trajectories, _noise = move_rays(rays)
        return rays, (
            rays.inner[:measured_ray_count],
            trajectories.is_rejected.mean(dtype=float),
            trajectories.bounce_counts.mean(dtype=float),
        )

    def run_window(state: _WarmUpState) -> _WarmUpState:
        rays, (samples, rejection_rates, mean_bounces) = jax.lax.scan(
            record_step, state.rays, length=window_length
        )
        body, points, stretch = rays.arena, rays.inner, jnp.ones(())
        length = body.compute_trajectory_length(estimate_major_width(points))
        has_grown = length > CONFIG.max_stable_length_growth * rays.length
        if precondition:
            body, points, stretch = body.precondition(jax.lax.collapse(samples, 0, 2), points)
            length = body.compute_trajectory_length(estimate_major_width(points))
        has_failed = (
            (rejection_rates.mean() > CONFIG.max_rejection_rate)
            | ~jnp.isfinite(length * stretch)
            | (length <= 0)
            | (state.window_count == CONFIG.max_window_count)
        )
        # In an unbounded body, the rays spread for several windows before the failure.
        is_unbounded = body.may_be_unbounded & (state.window_count >= 4)
        failure = jnp.where(is_unbounded, Status.UNBOUNDED, Status.TOO_THIN).astype(jnp.int32)
        rays = replace_fields(
            rays,
            arena=body,
            inner=points,
            length=jnp.where(has_failed, 0, length),
            status=jnp.where(has_failed, failure, rays.status),
        )
        has_changed = has_grown | (stretch > CONFIG.max_stable_stretch)
        stable_step_count = jnp.where(has_changed, 0, state.stable_step_count + window_length)
        return _WarmUpState(rays, state.window_count + 1, stable_step_count, mean_bounces.mean())

    def should_continue(state: _WarmUpState) -> jax.Array:
        return (state.stable_step_count < required_stable_steps) & (state.rays.status == Status.OK)

    length = jnp.where(
        initial.status == Status.OK, body.compute_trajectory_length(initial.width), 0
    )
    points = jnp.tile(initial.point, (padded_ray_count, 1))
    rays = Rays(key, body, points, length, jnp.int32(max_bounces), initial.status, ray_count)
    state = _WarmUpState(rays, jnp.int32(0), jnp.int32(0), jnp.zeros(()))
    rays, _, _, mean_bounces = jax.lax.while_loop(should_continue, run_window, state)
    # All rays wait for one that grazes a curved wall, so such a trajectory is rejected early.
    bounce_limit = jnp.minimum(16 * mean_bounces + 64, max_bounces).astype(jnp.int32)
    # The end of a trajectory decorrelates least, so it is worthwhile only if start costs dominate.
    start_cost = CONFIG.start_cost
    length_scale = 0.8 + 0.4 * start_cost / (start_cost + mean_bounces) if precondition else 1
    return replace_fields(rays, length=length_scale * rays.length, most_bounces=bounce_limit)


def _count_blocks(body: PreconditionedBody, ray_count: int) -> int:
    """Return how many blocks of rays to trace in turn: each fits a CPU cache, or fills a GPU."""
    block_elements = 2**16 if jax.default_backend() == "cpu" else 2**25
    return math.ceil(ray_count / max(64, block_elements // body.ray_size))
