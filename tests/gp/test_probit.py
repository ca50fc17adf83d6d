"""The probit likelihood and its update, against closed forms and sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from jaxmc.gp import probit

CLASS_MASK = jnp.ones(3, bool)


compute_log_probabilities = jax.jit(probit.compute_log_probabilities)


@given(st.floats(0, 7))
def test_two_classes_match_normal_cdf(gap):
    expected = ndtr(np.array([gap, -gap]) / 2**0.5)
    np.testing.assert_allclose(
        np.exp(compute_log_probabilities(jnp.array([0, -gap]))), expected, atol=2e-4
    )


def test_adf_update_matches_sampled_moments():
    means, deviation = np.array([0.3, -0.5, 1.0]), 1.5
    scores = means + deviation * np.random.default_rng(0).normal(size=(10**6, 3))
    kept = scores[scores.argmax(axis=1) == 1]
    update = jax.jit(probit.compute_adf_update)(means, deviation**2, CLASS_MASK, 1)
    probabilities = np.exp(compute_log_probabilities(jnp.asarray(means - 1) / deviation))
    assert probabilities[1] == pytest.approx(len(kept) / 10**6, rel=0.01)
    np.testing.assert_allclose(
        means + deviation**2 * update.mean_step, kept.mean(axis=0), atol=0.01
    )
    variance = (kept - kept.mean(axis=1, keepdims=True)).var(axis=0).sum() / 2
    assert deviation**2 - deviation**4 * update.covariance_step == pytest.approx(variance, rel=0.01)
