"""Invariance of the uniform distribution under the step with a fixed number of bounces."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmc
from jaxmc.billiards.path_sampling import sample_along_path
from jaxmc.billiards.trajectory import draw_step_noise
from tests.billiards.bodies import make_wedge
from tests.statistics import assert_uniform


def test_step_with_few_bounces_preserves_the_uniform_distribution():
    body = make_wedge(1.0)
    # No other test uses this draw count, so none inherits this unoptimized compilation.
    starts = jaxmc.rejection(jax.random.key(0), body, draws=65_536).points
    assert np.isfinite(starts).all()
    ends, _ = jax.jit(
        jax.vmap(lambda point, noise: sample_along_path(body, point, noise, bounces=3))
    )(starts, draw_step_noise(jax.random.key(1), body, len(starts)))
    assert jnp.linalg.norm(ends - starts, axis=1).mean() > 0.5
    assert_uniform(np.arctan2(ends[:, 1], ends[:, 0]).reshape(64, -1))
