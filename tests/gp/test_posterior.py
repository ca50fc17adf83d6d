"""The posterior's moments, against rejection sampling from the prior and closed forms."""

import jax
import numpy as np

import jaxmc
from jaxmc import Labelled
from tests.gp.reference import LABELS, X, build_parameters, compute_rbf, sample_prior_scores
from tests.statistics import assert_same_mean

KEY = jax.random.key(0)


def sample_centered_scores():
    scores, is_consistent = sample_prior_scores()
    scores = scores[is_consistent]
    scores = scores - scores.mean(axis=1, keepdims=True)
    return scores, ((scores - scores.mean(axis=0)) ** 2).sum(axis=1) / 2


@jax.jit
def fit_moments(key, family):
    return family.fit_posterior(key, Labelled(X, LABELS), build_parameters(0.4)).compute_moments(X)


def test_billiard_moments_match_rejection_sampling():
    family = jaxmc.Kernel(X, compute_rbf, classes=3, inference="billiard")
    runs = zip(*(fit_moments(key, family) for key in jax.random.split(KEY, 20)), strict=True)
    for estimates, draws in zip(runs, sample_centered_scores(), strict=True):
        assert_same_mean(np.array(estimates), draws)


def test_propagation_moments_are_near_rejection_sampling():
    moments = fit_moments(KEY, jaxmc.Kernel(X, compute_rbf, classes=3))
    for estimates, draws in zip(moments, sample_centered_scores(), strict=True):
        np.testing.assert_allclose(estimates, draws.mean(axis=0), atol=0.06)


def test_regression_and_its_cavities_match_closed_form():
    y, family = np.sin(X[:, 0]), jaxmc.Kernel(X, compute_rbf).as_regression()
    posterior = family.fit_posterior(KEY, Labelled(X[:6], y[:6]), build_parameters(0.3))
    gram = 0.05 + compute_rbf(X, X, np)
    precision = np.linalg.inv(gram[:6, :6] + 0.09 * np.eye(6))
    # Half of the noise is in the basis, which changes no prediction.
    means, variances = jax.jit(lambda posterior: posterior.compute_moments(X))(posterior)
    np.testing.assert_allclose(means[0], gram[:, :6] @ precision @ y[:6], atol=2e-3)
    np.testing.assert_allclose(
        variances, np.diag(gram - gram[:, :6] @ precision @ gram[:6]), atol=2e-3
    )
    left_out = y[:6] - precision @ y[:6] / np.diag(precision)
    np.testing.assert_allclose(posterior.cavities.means[0], left_out, atol=2e-3)
    np.testing.assert_allclose(posterior.cavities.variances, 1 / np.diag(precision), atol=2e-3)


def test_labels_outside_the_basis_still_count():
    rows = np.random.default_rng(1).normal(size=(200, 1))
    labelled = Labelled(rows, np.where(rows[:, 0] > 0.37, 1, -1))
    family, probes = jaxmc.Kernel(rows, compute_rbf), np.array([[0.3], [0.44]])
    posterior = family.fit_posterior(KEY, labelled, build_parameters(0.05), basis_size=12)
    assert jax.jit(lambda posterior: posterior.predict(probes))(posterior).tolist() == [-1, 1]
