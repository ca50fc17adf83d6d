"""The distribution of draws from version spaces, against closed forms and rejection sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxmc
from jaxmc import Status, VersionSpace
from tests.billiards.bodies import DIM, ROWS, make_version_space, make_wedge
from tests.statistics import assert_mean, assert_same_mean, assert_uniform

pytestmark = pytest.mark.optimised

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(6, 3))
LABELS = np.sign(X[:, 0])


def draw_random_walls(seed, rows, dim=DIM):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, dim))
    return X * np.sign(X @ generator.normal(size=dim))[:, None]


def sample_by_billiard(body):
    samples = jaxmc.billiard(KEY, body)
    assert samples.status == Status.OK
    return samples


def sample_by_rejection(body):
    samples = jaxmc.rejection(KEY, body, draws=64_000)
    assert samples.status == Status.OK
    return samples._replace(
        points=samples.points.reshape(64, 1000, DIM), norms=samples.norms.reshape(64, 1000)
    )


def compute_coordinate_cdf(values):
    """Return the CDF of one coordinate of a uniform point on the sphere."""
    return stats.beta.cdf((1 + np.asarray(values, float)) / 2, (DIM - 1) / 2, (DIM - 1) / 2)


@pytest.mark.parametrize("sample", [sample_by_billiard, sample_by_rejection])
class TestClosedForms:
    def test_no_labels_give_the_prior(self, sample):
        samples = sample(make_version_space([]))
        assert_uniform(compute_coordinate_cdf(samples.points[..., 0]))
        assert_uniform(stats.norm.cdf(samples.weights[..., 1]))

    def test_distance_to_one_wall(self, sample):
        points = sample(make_version_space([[0, 0, 5, 0]])).points
        assert_uniform(2 * compute_coordinate_cdf(points[..., 2]) - 1)

    def test_an_orthant_is_a_folded_gaussian(self, sample):
        weights = sample(make_version_space(np.eye(DIM))).weights
        survival = 2 * stats.norm.sf(weights.min(axis=-1))
        assert_uniform(survival**DIM)  # of the distance to the nearest wall

    def test_one_noisy_label_gives_a_skew_normal(self, sample):
        weights = sample(make_version_space([[2, 0, 0, 0]], noise=0.5)).weights
        assert_uniform(stats.skewnorm.cdf(weights[..., 0], a=2 / 0.5))
        assert_uniform(stats.norm.cdf(weights[..., 1]))


@pytest.mark.parametrize("angle", [3.0, 1.0, 0.02, 1e-5])
def test_wedge_is_uniform_in_angle(angle):
    points = np.asarray(sample_by_billiard(make_wedge(angle)).points, float)
    assert_uniform(np.arctan2(points[..., 1], points[..., 0]) / angle)
    assert_uniform(points[..., 0] ** 2 + points[..., 1] ** 2)


@pytest.mark.optimised(on=False)
def test_thin_arc_is_uniform():
    angle = 1e-5
    body = VersionSpace([[0, 1], [np.sin(angle), -np.cos(angle)]], [1, 1])
    points = np.asarray(sample_by_billiard(body).points, float)
    assert_uniform(np.arctan2(points[..., 1], points[..., 0]) / angle)


@pytest.mark.parametrize("seed", range(3))
def test_billiard_matches_rejection_near_walls(seed):
    walls = draw_random_walls(seed, 8)
    normals = walls / np.linalg.norm(walls, axis=1, keepdims=True)

    def compute_features(samples):
        points = np.asarray(samples.points)
        is_near_wall = (points @ normals.T).min(axis=-1, keepdims=True) < [0.001, 0.01, 0.05]
        return np.concatenate([points, points**2, is_near_wall], axis=-1).mean(axis=1)

    assert_same_mean(
        compute_features(sample_by_billiard(make_version_space(walls))),
        compute_features(sample_by_rejection(make_version_space(walls))),
    )


def test_noisy_labels_give_the_probit_posterior():
    walls, noise = draw_random_walls(4, 6) * np.array([1, 1, 1, 1, -1, -1])[:, None], 0.7
    prior = np.random.default_rng(0).normal(size=(32, 20_000, DIM))
    likelihood = stats.norm.cdf(prior @ walls.T / noise).prod(axis=-1, keepdims=True)

    def compute_moments(weights):
        return np.concatenate([weights, weights**2], axis=-1)

    expected = (compute_moments(prior) * likelihood).sum(axis=1) / likelihood.sum(axis=1)
    weights = np.asarray(sample_by_billiard(make_version_space(walls, noise)).weights)
    assert_same_mean(compute_moments(weights).mean(axis=1), expected)


def test_preconditioned_thin_body_needs_few_bounces():
    samples = sample_by_billiard(make_wedge(1e-5))
    assert samples.bounces.mean() < 10 and samples.rejected < 0.2 and samples.ess.min() > 16_000


def test_r_hat_ignores_variation_from_rounding_error():
    cone_walls = [[1e-4, *(sign * axis)] for axis in np.eye(DIM - 1) for sign in (1, -1)]
    assert sample_by_billiard(make_version_space(cone_walls)).r_hat.max() < 1.01


def test_contradictory_labels_with_little_noise_give_a_thin_band():
    noise = 1e-3
    samples = sample_by_billiard(make_version_space([[1, 0, 0, 0], [-1, 0, 0, 0]], noise))
    grid = np.linspace(-8, 8, 10_001)
    masses = np.cumsum(stats.norm.cdf(grid) * stats.norm.sf(grid))
    assert_uniform(np.interp(samples.weights[..., 0] / noise, grid, masses / masses[-1]))
    assert_uniform(stats.norm.cdf(samples.weights[..., 1]))


def test_duplicate_scaled_and_zero_rows_preserve_the_distribution():
    plain = sample_by_billiard(make_version_space(np.eye(DIM)[:2]))
    redundant = make_version_space(
        [[1, 0, 0, 0], [1e-20, 0, 0, 0], [0, 0, 0, 0], [0, 1e30, 0, 0], [1, 1, 0, 0]]
    )
    assert_same_mean(sample_by_billiard(redundant).points.mean(axis=1), plain.points.mean(axis=1))


def test_successive_draws_are_nearly_independent():
    points = np.asarray(sample_by_billiard(make_version_space(draw_random_walls(0, ROWS))).points)
    offsets = points - points.mean(axis=(0, 1))
    correlation = (offsets[:, 1:] * offsets[:, :-1]).mean(axis=(0, 1)) / offsets.var(axis=(0, 1))
    assert np.abs(correlation).max() < 0.5


def test_bayes_point_of_orthant_is_its_diagonal():
    point = jaxmc.bayes_point(KEY, make_version_space(np.eye(DIM)), draws=1000)
    np.testing.assert_allclose(point, 0.5, atol=0.01)
    np.testing.assert_allclose(jnp.linalg.norm(point), 1, rtol=1e-6)


@given(seed=st.integers(0, 10**6), rows=st.integers(0, ROWS), scale=st.floats(1e-6, 1e6))
def test_every_draw_is_a_unit_vector_that_fits_the_labels(seed, rows, scale):
    walls = draw_random_walls(seed, rows)
    points = np.asarray(sample_by_billiard(make_version_space(scale * walls)).points, float)
    np.testing.assert_allclose(np.linalg.norm(points, axis=-1), 1, atol=1e-5)
    assert np.all(points @ walls.T > -1e-5)


def test_bayes_point_with_default_settings():
    body = make_version_space(np.eye(DIM))
    assert_mean([jaxmc.bayes_point(key, body) for key in jax.random.split(KEY, 32)], 0.5)


def test_set_walls_returns_a_normalized_copy():
    body = VersionSpace(np.eye(2), [1, -1])
    updated = body.set_walls(jnp.array([[3.0, 0], [0, 0]]), jnp.array([4.0, 0]))
    np.testing.assert_allclose(updated.normal(0), [0.6, 0, 0.8, 0], rtol=1e-6)
    assert updated.is_wall.tolist() == [True, False]
    assert body.normals.tolist() == [[1, 0], [0, -1]] and body.size == 2
    with pytest.raises(AttributeError, match="normals"):
        body.normals = updated.normals


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X[0], LABELS), ValueError, r"shape \[rows, dim\]"),
        ((X, LABELS[:3]), ValueError, "one per row"),
        ((X, (LABELS > 0).astype(int)), ValueError, "only 0 and 1"),
        ((X, LABELS > 0), TypeError, "not booleans"),
        ((X[:, :1], LABELS), ValueError, "at least 2 columns"),
        ((X, LABELS, -1.0), ValueError, "not negative"),
        ((X, LABELS, np.nan), ValueError, "finite"),
        ((X, LABELS, np.ones(2)), ValueError, "scalar"),
    ],
)
def test_invalid_arguments_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        VersionSpace(*arguments)
