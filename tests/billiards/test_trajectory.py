"""The ray loop and its geometry, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmc.billiards.polytope import Slabs
from jaxmc.billiards.trajectory import (
    find_maximum,
    find_wall_on_sphere,
    trace_rays,
)


@pytest.mark.parametrize("count", [1, 16, 37, 512, 513])
@pytest.mark.parametrize("offset", [-1000, 0])
def test_find_maximum_matches_argmax(count, offset):
    values = np.float32(np.random.default_rng(count).permutation(count) + offset)
    actual = jax.jit(find_maximum, static_argnums=1)(values, offset < 0)
    assert actual == (values.max(), values.argmax())


@pytest.mark.parametrize(("zeros", "wall"), [([2.0, 0.3, 1.0], 1), ([3.0, 2.5, 2.0], 2)])
def test_find_wall_on_sphere_returns_the_first_zero(zeros, wall):
    # Margin i is sin(zeros[i] - t).
    angle, index = jax.jit(find_wall_on_sphere)(np.sin(zeros), -np.cos(zeros))
    assert index == wall and angle == pytest.approx(zeros[wall], rel=1e-5)


@pytest.mark.parametrize("max_bounces", [100, 4])
def test_trajectory_in_a_cube_is_a_folded_line(max_bounces):
    generator, ones = np.random.default_rng(0), jnp.ones(3)
    starts, gaussians = generator.uniform(size=(50, 3)), generator.normal(size=(50, 3))
    cube = Slabs(jnp.eye(3), 0 * ones, ones, 0 * ones, jnp.eye(3), jnp.stack([0 * ones, ones]))
    result = jax.jit(lambda *arguments: trace_rays(cube.cache_normals(), *arguments))(
        starts, gaussians, 3.0, max_bounces
    )

    unfolded = starts + 3 * gaussians / np.linalg.norm(gaussians, axis=1, keepdims=True)
    bounce_counts = np.abs(np.floor(unfolded)).sum(axis=1)
    is_rejected = bounce_counts > max_bounces
    expected = np.where(is_rejected[:, None], starts, 1 - np.abs(unfolded % 2 - 1))
    assert is_rejected.any() == (max_bounces == 4) and not is_rejected.all()
    np.testing.assert_array_equal(result.is_rejected, is_rejected)
    np.testing.assert_array_equal(result.bounce_counts[~is_rejected], bounce_counts[~is_rejected])
    np.testing.assert_allclose(result.points, expected, atol=1e-4)
