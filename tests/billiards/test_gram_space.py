"""Multiclass draws, against rejection sampling from the prior."""

import jax
import numpy as np
import pytest

from jaxmc import Status
from jaxmc.billiards.gram_space import GramSpace, sample_noise_free, sample_noisy
from tests.statistics import assert_same_mean

INSTANCES = np.random.default_rng(0).normal(size=(5, 2))
FACTOR = np.linalg.cholesky(INSTANCES @ INSTANCES.T + 0.3**2 * np.eye(5))
ROW_CLASSES = np.array([0, 2, -1, 1, 0])
CLASS_MASK = np.array([True, True, True, False])


def compute_statistics(u):
    """Return the scores of `[..., classes, rows]` points minus those of class 0, and squares."""
    scores = u @ FACTOR.T
    differences = (scores[..., 1:, :] - scores[..., :1, :]).reshape(*u.shape[:-2], -1)
    return np.concatenate([differences, differences**2], axis=-1)


def fits_labels(u):
    predictions = np.tensordot(u, FACTOR.T, 1)[:, CLASS_MASK].argmax(axis=1)
    return (predictions == ROW_CLASSES)[:, ROW_CLASSES >= 0].all(axis=1)


@pytest.fixture(scope="module")
def exact_statistics():
    prior = np.random.default_rng(1).normal(size=(10**6, 4, 5))
    return compute_statistics(prior[fits_labels(prior)])


@pytest.mark.parametrize("sample", [sample_noisy, sample_noise_free])
def test_draws_follow_the_prior_conditioned_on_the_labels(sample, exact_statistics):
    run = jax.jit(
        lambda *arrays: sample(jax.random.key(0), GramSpace.from_factor(*arrays), 2000, 1)
    )
    points, status = run(FACTOR, np.linalg.inv(FACTOR), ROW_CLASSES, CLASS_MASK)
    u = np.array(points).reshape(-1, 4, 5)
    assert status == Status.OK and fits_labels(u).all()
    assert_same_mean(compute_statistics(u), exact_statistics)
