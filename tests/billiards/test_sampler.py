"""The interface of the samplers: keys, transformations, failures and resumption."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Polytope, Status, VersionSpace, billiards

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(6, 3))
LABELS = np.sign(X[:, 0])
RECTANGLE = Polytope(bounds=[(0, 1), (0, 3)])
PARAMETRIZE_SAMPLERS = pytest.mark.parametrize("sample", [jaxmc.billiard, jaxmc.rejection])


def replace_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.fixture(scope="module")
def state():
    return billiards.init(KEY, RECTANGLE)


@PARAMETRIZE_SAMPLERS
def test_equal_keys_give_equal_bits(sample):
    first, repeated, other = (
        sample(jax.random.key(seed), VersionSpace(X, LABELS), draws=64) for seed in (0, 0, 1)
    )
    jax.tree.map(np.testing.assert_array_equal, first, repeated)
    assert not np.array_equal(first.points, other.points)


@PARAMETRIZE_SAMPLERS
def test_keys_labels_and_noise_are_vmapped_in_one_trace(sample):
    traces = []

    @jax.jit
    @jax.vmap
    def run_experiment(key, count, noise):
        traces.append(None)
        mask = jnp.arange(len(X)) < count
        return sample(key, VersionSpace(X, LABELS, noise, mask=mask), draws=64)

    for counts in ([0, 3, 6], [6, 6, 1]):
        samples = run_experiment(
            jax.random.split(KEY, 3), jnp.array(counts), jnp.array([0, 0, 2.0])
        )
        jaxmc.check(samples.status)
        means = np.reshape(samples.points, (3, -1, 3)).mean(axis=1)
        directions = means / np.linalg.norm(means, axis=1, keepdims=True)
        np.testing.assert_allclose(samples.mean_direction, directions, atol=1e-3)
        for count, points in zip(counts[:2], np.asarray(samples.points), strict=False):
            is_satisfied = points @ (X.T * LABELS) > -1e-6
            assert is_satisfied[..., :count].all()
            assert is_satisfied.all() == (count == len(X))
        assert (np.asarray(samples.points[2]) @ X[0] * LABELS[0]).min() < 0
    assert len(traces) == 1


@PARAMETRIZE_SAMPLERS
@pytest.mark.parametrize(
    "make_body",
    [
        lambda scale: VersionSpace(X + scale / 100, LABELS),
        lambda scale: Polytope(bounds=[(0, scale), (0, 3)]),
    ],
    ids=["version_space", "polytope"],
)
def test_new_data_and_key_do_not_recompile(sample, make_body, compilations):
    sample(KEY, make_body(1), draws=64)
    key = jax.random.key(1)
    compilations.clear()
    samples = sample(key, make_body(2), draws=64)
    assert compilations == []
    assert samples.status == Status.OK


@PARAMETRIZE_SAMPLERS
@pytest.mark.parametrize(
    ("instances", "labels", "status"),
    [
        (replace_entry(X, (2, 1), np.nan), LABELS, Status.NOT_FINITE),
        (replace_entry(X, (2, 1), np.inf), LABELS, Status.NOT_FINITE),
        (X, replace_entry(LABELS, 0, 2), Status.BAD_LABEL),
        (X, replace_entry(LABELS, 0, np.nan), Status.BAD_LABEL),
        (replace_entry(X, 1, X[0]), replace_entry(LABELS, 1, -LABELS[0]), Status.EMPTY),
        (np.vstack([np.eye(3), -np.ones((3, 3))]), np.ones(6), Status.EMPTY),
    ],
)
def test_failure_warns_and_gives_a_status_and_nan(sample, instances, labels, status):
    body = VersionSpace(instances, labels)
    message = re.escape(status.message)
    with pytest.warns(UserWarning, match=message):
        samples = sample(KEY, body, draws=64)
    assert samples.status == status
    assert np.isnan(samples.points).all()
    with pytest.raises(ValueError, match=message):
        jaxmc.bayes_point(KEY, body)


def test_unlabeled_row_may_be_nan():
    body = VersionSpace(replace_entry(X, 2, np.nan), replace_entry(LABELS, 2, 0))
    assert np.isfinite(jaxmc.bayes_point(KEY, body)).all()


def test_failed_bayes_point_is_nan_only_in_its_own_batch_entry():
    labels = jnp.array([[1, 1], [1, -1]])
    points = jax.jit(jax.vmap(lambda y: jaxmc.bayes_point(KEY, VersionSpace(jnp.ones((2, 2)), y))))(
        labels
    )
    np.testing.assert_allclose(points[0], 0.5**0.5, atol=0.05)
    assert np.isnan(points[1]).all()


def test_body_too_thin_for_float32_is_sampled_in_float64():
    wedge_arguments = np.tile([[0, 1, 0], [1e-9, -1, 0]], (3, 1)), np.ones(6)
    with pytest.warns(UserWarning, match="jax_enable_x64"):
        assert (
            jaxmc.billiard(KEY, VersionSpace(*wedge_arguments), draws=64).status == Status.TOO_THIN
        )
    with jax.enable_x64():
        points = np.asarray(jaxmc.billiard(KEY, VersionSpace(*wedge_arguments)).points)
    np.testing.assert_allclose(np.mean(points[..., 1] / points[..., 0]), 0.5e-9, rtol=0.02)


@PARAMETRIZE_SAMPLERS
def test_draws_must_be_positive(sample):
    with pytest.raises(ValueError, match="draws must be at least 1"):
        sample(KEY, VersionSpace(X, LABELS), draws=0)


def test_advance_and_step_resume_the_chain(state):
    full_run = jaxmc.billiard(KEY, RECTANGLE, draws=8)
    state, first = billiards.advance(state, 4)
    state, fifth = billiards.step(state)
    np.testing.assert_array_equal(first.points, full_run.points[:, :4])
    np.testing.assert_allclose(fifth.points, full_run.points[:, 4:5], atol=1e-4)


def test_paths_reflect_at_walls_and_end_at_the_next_draw(state):
    vertices, (_, samples) = np.asarray(billiards.paths(state)), billiards.step(state)
    np.testing.assert_allclose(vertices[:, -1], samples.points[:, 0], atol=1e-4)
    on_wall = np.minimum(vertices, [1, 3] - vertices).min(axis=-1) < 1e-5
    np.testing.assert_array_equal(on_wall.sum(axis=1), samples.bounces[:, 0])
    assert vertices.shape == (64, 34, 2) and samples.bounces.sum() > 0


def test_polytope_built_in_another_precision_raises():
    with jax.enable_x64(), pytest.raises(ValueError, match="Rebuild it"):
        jaxmc.billiard(KEY, RECTANGLE)
