"""The distribution of draws from regions and user-defined bodies, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import stats

import jaxmc
from jaxmc import Region, Status
from tests.statistics import assert_uniform

KEY, DIM = jax.random.key(0), 3
ROTATION = stats.ortho_group.rvs(DIM, random_state=0)


def evaluate_shell_constraints(matrix, inner, center, x):
    squared = jnp.sum((matrix @ (x - center)) ** 2)
    return jnp.array([1 - squared, squared - inner * jnp.abs(inner)])


def make_shell(matrix, inner, center=0.0):
    """Return the set with `inner <= |matrix @ (x - center)| <= 1`. All share one compilation."""
    start = center + np.linalg.pinv(matrix, 0) @ [(1 + max(inner, 0)) / 2, 0, 0]
    return Region(
        Partial(evaluate_shell_constraints, *map(np.float32, (matrix, inner, center))), start
    )


def sample_points(body, **settings):
    samples = jaxmc.billiard(KEY, body, **settings)
    assert samples.status == Status.OK
    return np.asarray(samples.points, float)


def assert_uniform_shell(points, inner=0.0):
    radii = np.linalg.norm(points, axis=-1)
    assert inner - 1e-3 < radii.min() and radii.max() < 1 + 1e-3
    assert_uniform((radii**DIM - inner**DIM) / (1 - inner**DIM))
    assert_uniform(((1 + points / radii[..., None]) / 2).reshape(64, -1))  # by Archimedes


@pytest.mark.parametrize(
    "matrix",
    [np.eye(DIM), np.diag([1, 1e10, 1e-5]), np.diag([1, 30, 1000]) @ ROTATION],
    ids=["ball", "scaled", "rotated"],
)
@pytest.mark.optimised
def test_ellipsoid_is_preconditioned_and_uniform(matrix):
    samples = jaxmc.billiard(KEY, make_shell(matrix, -1))
    assert samples.bounces.mean() < 5 and samples.ess.min() > 30_000
    assert_uniform_shell(np.asarray(samples.points, float) @ matrix.T)


@pytest.mark.parametrize("inner", [0.5, 0.9])
@pytest.mark.optimised
def test_nonconvex_shell_is_uniform(inner):
    assert_uniform_shell(sample_points(make_shell(np.eye(DIM), inner)), inner)


def test_nan_constraint_means_outside():
    # The area under y = sqrt(x), from a start on its edge.
    def g(p):
        inactive = 1 - jnp.linalg.norm(jnp.minimum(p, 0))  # whose derivative is NaN
        return [jnp.sqrt(p[0]) - p[1], p[1], 1 - p[0], inactive]

    samples = jaxmc.billiard(KEY, Region(g, [0.5, 0], probes=1))
    assert samples.rejected < 0.01
    x, y = np.moveaxis(np.asarray(samples.points, float), -1, 0)
    assert_uniform(x**1.5)
    assert_uniform(y / np.sqrt(x))


def test_vmapped_regions_fail_independently():
    def sample_squared_radii(radius):
        samples = jaxmc.billiard(KEY, Region(lambda x: radius - x @ x, jnp.ones(2)), draws=200)
        return jnp.sum(samples.points**2, axis=-1) / radius, samples.status

    fractions, statuses = jax.vmap(sample_squared_radii)(jnp.array([3.0, 100.0, 1.0, jnp.inf]))
    assert statuses.tolist() == [Status.OK, Status.OK, Status.OUTSIDE, Status.UNBOUNDED]
    assert_uniform(np.hstack(fractions[:2]))
    assert np.isnan(fractions[2:]).all()


class Ball:
    """A plain object, with its walls in closed form."""

    start = np.zeros(DIM)

    def contains(self, point):
        return point @ point <= 1

    def next_wall(self, point, direction, limit):
        a, b, c = direction @ direction, point @ direction, point @ point - 1
        time = (jnp.sqrt(jnp.maximum(b**2 - a * c, 0)) - b) / a
        return time, point + time * direction


def test_user_defined_body_is_uniform():
    assert_uniform_shell(sample_points(Ball()))


def test_rejection_needs_a_box():
    points = jaxmc.rejection(KEY, make_shell(np.eye(DIM), 0.5), draws=64_000, box=(-1, 1)).points
    assert_uniform_shell(np.asarray(points, float).reshape(64, -1, DIM), 0.5)
    with pytest.raises(ValueError, match="Give box="):
        jaxmc.rejection(KEY, Ball())


@pytest.mark.optimised
def test_rotated_infinite_cylinder_is_unbounded():
    cylinder = make_shell(np.diag([1, 1, 0]) @ ROTATION, -1)
    with pytest.raises(ValueError, match="unbounded"):
        jaxmc.billiard(KEY, cylinder)


@pytest.mark.optimised
def test_region_far_from_the_origin_gives_too_thin():
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        samples = jaxmc.billiard(KEY, make_shell(np.eye(DIM), -1, center=3e4))
    assert samples.status == Status.TOO_THIN


def test_bottleneck_gives_not_mixed():
    def evaluate_dumbbell_constraints(p):
        return [1 - p[0] ** 2, jnp.minimum(0.001 + p[0] ** 4, 0.3) ** 2 - p[1] ** 2]

    with pytest.warns(UserWarning, match="not mixed"):
        samples = jaxmc.billiard(KEY, Region(evaluate_dumbbell_constraints, [0, 0]), draws=100)
    assert samples.status == Status.NOT_MIXED and samples.r_hat[0] > 1.05


@pytest.mark.parametrize(
    ("g", "start", "error", "message"),
    [
        (lambda x: 1 - x @ x, [2, 0], ValueError, "start is outside"),
        (lambda x: 1 - x @ x, [np.nan, 0], ValueError, "NaN"),
        (lambda x: jnp.log(x), [-1, 1], ValueError, "NaN"),
        (lambda x: x, [1, 1], ValueError, "unbounded"),
        (lambda x: x @ x <= 1, [0, 0], TypeError, "must return floats"),
        (lambda x: 1 - x, 0.5, ValueError, r"shape \[dim\]"),
    ],
)
def test_invalid_arguments_raise(g, start, error, message):
    with pytest.raises(error, match=message):
        Region(g, start)
