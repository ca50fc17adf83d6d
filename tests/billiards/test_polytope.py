"""The distribution of draws from polytopes, including degenerate and badly scaled ones."""

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy import stats

import jaxmc
from jaxmc import Polytope, Status
from tests.statistics import assert_mean, assert_same_mean, assert_uniform

KEY, DIM = jax.random.key(0), 4
AXES, ROTATION = np.eye(DIM), stats.ortho_group.rvs(DIM, random_state=0)


def sample_points(body, sample=jaxmc.billiard, **settings):
    samples = sample(KEY, body, **settings)
    assert samples.status == Status.OK
    return np.asarray(samples.points, float).reshape(64, -1, body.dim)


def make_box_constraints(axes, low, high):
    return np.vstack([axes, -axes]), np.append(high, -np.asarray(low)) * np.ones(2 * len(axes))


def assert_uniform_box(unit_points):
    """Assert uniformity in each coordinate, and in the distance to the nearest wall."""
    assert_uniform(unit_points.reshape(64, -1))
    nearest = np.minimum(unit_points, 1 - unit_points).min(axis=-1)
    assert_uniform((1 - 2 * nearest) ** unit_points.shape[-1])


def assert_uniform_simplex(fractions):
    dim = fractions.shape[-1]
    assert fractions.min() > -1e-6 and np.abs(fractions.sum(axis=-1) - 1).max() < 1e-5
    assert_uniform(((1 - fractions) ** (dim - 1)).reshape(64, -1))
    assert_uniform((1 - dim * fractions.min(axis=-1)) ** (dim - 1))


@pytest.mark.parametrize("sample", [jaxmc.billiard, jaxmc.rejection])
def test_elongated_rotated_box_is_uniform(sample):
    sides = np.geomspace(1, 300, DIM)
    body = Polytope(*make_box_constraints(ROTATION, 0 * sides, sides))
    points = sample_points(body, sample, draws=1000 if sample is jaxmc.billiard else 64_000)
    assert_uniform_box(points @ ROTATION.T / sides)


@pytest.mark.parametrize("dim", [5, pytest.param(30, marks=pytest.mark.optimised)])
def test_simplex_with_explicit_equality_is_uniform(dim):
    points = sample_points(Polytope(A_eq=np.ones((1, dim)), b_eq=[1], bounds=(0, None)))
    assert points.min() >= 0
    assert_uniform_simplex(points)


def test_simplex_with_implicit_equality_is_uniform():
    # The sum is 1, by a pair of rows whose limits differ by rounding.
    total = np.ones((1, 5))
    body = Polytope(np.vstack([0.3 * total, -0.3 * total]), [0.3, -(0.1 + 0.2)], bounds=(0, None))
    assert_uniform_simplex(sample_points(body))


def test_cyclic_inequalities_and_fixed_variables():
    # x0 <= x1 <= x2 <= x0, and x6 + x7 <= 0 fixes both at their bound.
    A = np.zeros((4, 9))
    A[[0, 1, 2, 3], [0, 1, 2, 6]], A[[0, 1, 2, 3], [1, 2, 0, 7]] = 1, [-1, -1, -1, 1]
    points = sample_points(
        Polytope(A * [[1e-6], [1], [1e9], [1]], [0] * 4, bounds=[(0, 1)] * 8 + [(7, 7)])
    )
    np.testing.assert_allclose(points[..., 0], points[..., 2], atol=1e-6)
    assert (points[..., 6:] == [0, 0, 7]).all()
    assert_uniform_box(points[..., 2:6])


@pytest.mark.parametrize("upper_bound", [1e10, 1e19])
def test_small_body_with_large_bounds_is_uniform(upper_bound):
    assert_uniform_simplex(
        1000 * sample_points(Polytope(A_eq=[[1] * 5], b_eq=[1e-3], bounds=(0, upper_bound)))
    )


def test_single_point():
    assert (
        sample_points(Polytope([[1, 1]], [3], bounds=[(1, None), (2, 5)]), draws=4) == [1, 2]
    ).all()


@pytest.mark.parametrize("as_rows", [False, True])
def test_badly_scaled_sides_and_rows(as_rows):
    sides, scales = np.array([1, 1e-10, 1e12, 1e-20]), np.geomspace(1e-30, 1e30, 2 * DIM)
    A, b = make_box_constraints(AXES, 0 * sides, sides)
    body = (
        Polytope(A * scales[:, None], b * scales)
        if as_rows
        else Polytope(bounds=[(0, s) for s in sides])
    )
    assert_uniform_box(sample_points(body) / sides)


@pytest.mark.parametrize(
    ("axes", "low", "sides"),
    [(AXES, 1e6, np.ones(DIM)), (ROTATION, 0, np.array([1, 1, 1, 1e-10]))],
    ids=["far", "thin"],
)
def test_body_unresolved_in_float32_raises_and_is_sampled_in_float64(axes, low, sides):
    constraints = make_box_constraints(axes, low + 0 * sides, low + sides)
    with pytest.raises(ValueError, match=r"float32 cannot hold.*jax_enable_x64"):
        Polytope(*constraints)
    with jax.enable_x64():
        assert_uniform_box((sample_points(Polytope(*constraints)) @ axes.T - low) / sides)


@pytest.mark.optimised
def test_duplicate_redundant_and_zero_rows_preserve_the_distribution():
    A, b = make_box_constraints(AXES, np.zeros(DIM), np.ones(DIM))
    # Many redundant walls on one side bias the analytic center and the Dikin ellipsoid.
    redundant_walls = np.abs(
        np.random.default_rng(0).normal(size=(3000, DIM)) * [1, 1e-3, 1e-3, 1e-3]
    )
    redundant_walls[:, 0] += 1
    A = scipy.sparse.csr_array(np.vstack([A, 3 * A, np.zeros((2, DIM)), redundant_walls]))
    body = Polytope(
        A, np.concatenate([b, 3 * b, [0, np.inf], redundant_walls.sum(axis=1)]), bounds=(-1e9, 1e30)
    )
    samples = jaxmc.billiard(KEY, body, draws=200)
    assert_uniform_box(np.asarray(samples.points, float))
    assert samples.ess.min() > 0.5 * 64 * 200


def test_billiard_matches_rejection_near_walls():
    A = np.random.default_rng(1).normal(size=(20, DIM))

    def compute_features(points):
        is_near_wall = (1 - points @ A.T).min(axis=-1, keepdims=True) < [0.001, 0.01, 0.1]
        return np.concatenate([points, points**2, is_near_wall], axis=-1).mean(axis=1)

    body = Polytope(A, np.ones(20))
    assert_same_mean(
        compute_features(sample_points(body)),
        compute_features(sample_points(body, jaxmc.rejection, draws=64_000)),
    )


def test_stack_of_bodies_with_different_wall_counts():
    cube, simplex = Polytope(bounds=[(0, 2)] * DIM), Polytope([[1] * DIM], [1], bounds=(0, None))
    batch = Polytope.stack([cube, simplex])
    samples = jax.vmap(lambda body: jaxmc.billiard(KEY, body))(batch)
    jaxmc.check(samples.status)
    assert_mean(samples.points.mean(axis=2).swapaxes(0, 1), [[1] * DIM, [0.2] * DIM])
    assert samples.ess.shape == samples.r_hat.shape == (2, DIM)
    with pytest.raises(ValueError, match="a batch"):
        jaxmc.billiard(KEY, batch)
