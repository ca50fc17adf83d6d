"""A Markov step with a fixed number of bounces, uniform on a version space."""

import jax
import jax.numpy as jnp

from jaxmc._math import dot, normalize
from jaxmc.billiards.trajectory import Ray, StepNoise, advance_on_sphere
from jaxmc.billiards.version_space import VersionSpace


def sample_along_path(
    body: VersionSpace, point: jax.Array, noise: StepNoise, bounces: int
) -> tuple[jax.Array, jax.Array]:
    """Trace a path through `point`; return a uniform point on it and its line integral, `[size]`.

    The cost is fixed and no length needs adaptation, which suits a batch of different bodies. The
    path ends at a wall in both directions, and its `bounces` are split between the two uniformly at
    random, so each of its points is equally likely to generate it.
    """
    forward_ray = body.create_ray(point, noise.gaussian)
    backward_ray = forward_ray._replace(velocity=-forward_ray.velocity)
    last_forward_index = jnp.floor(noise.uniforms[0] * (bounces - 1))

    def trace_segment(ray: Ray, index: jax.Array) -> tuple[Ray, tuple[jax.Array, ...]]:
        distance, wall = body.next_wall(ray, jnp.pi)
        next_ray = body.reflect(advance_on_sphere(ray, distance), wall)
        should_reverse = index == last_forward_index
        next_ray = jax.tree.map(
            lambda a, b: jnp.where(should_reverse, a, b), backward_ray, next_ray
        )
        start, direction = ray.position[body.wall_count :], ray.velocity[body.wall_count :]
        return next_ray, (start, direction, distance)

    starts, directions, lengths = jax.lax.scan(trace_segment, forward_ray, jnp.arange(bounces))[1]
    cumulative_lengths = dot(jnp.tri(bounces), lengths)
    arc_length = cumulative_lengths[-1] * noise.uniforms[1]
    index = jnp.sum(cumulative_lengths[:-1] <= arc_length)
    segment = Ray(starts[index], directions[index])
    sample = advance_on_sphere(segment, cumulative_lengths[index] - arc_length).position
    integral = dot(jnp.sin(lengths), starts) + dot(2 * jnp.sin(lengths / 2) ** 2, directions)
    return normalize(sample), integral
