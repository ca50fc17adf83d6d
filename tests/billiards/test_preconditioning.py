"""Whitening and width estimates, on Gaussian samples of known covariance."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxmc.billiards.preconditioning import Whitening, estimate_major_width

GAUSSIANS = np.random.default_rng(0).normal(size=(4000, 3))
ROTATION = stats.ortho_group.rvs(3, random_state=0)


def test_whitening_removes_anisotropy_and_is_invertible():
    samples = np.float32(5 + GAUSSIANS * [100, 1, 0.01] @ ROTATION)
    whitening = jax.jit(Whitening.from_samples)(samples)
    whitened = np.asarray(whitening.whiten(samples))
    # Shrinkage leaves each width within sqrt(3 / 2000) of 1, and so each variance within 8%.
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.09)
    np.testing.assert_allclose(
        np.asarray(whitening.mean) + whitened @ np.asarray(whitening.frame).T, samples, atol=1e-3
    )


def test_whitening_ignores_sampling_error():
    assert jax.jit(Whitening.from_samples)(np.float32(GAUSSIANS)).stretch == 1


@pytest.mark.parametrize("width", [1.0, 1e-15])
def test_major_width_is_not_inflated_by_high_dimension(width):
    points = width * np.random.default_rng(0).normal(size=(64, 500))
    assert jax.jit(estimate_major_width)(points) / width == pytest.approx(1, abs=0.1)
