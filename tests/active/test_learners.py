"""Reward learners against rejection sampling and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.linear_model import LogisticRegression

import jaxmc
from tests.statistics import assert_same_mean

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(8, 4))
LABELS = np.sign(X @ np.ones(4))
OUTSIDE = jnp.array([-1.0, 0, 0, 0])


def sample_learner(learner, body):
    keys = jax.random.split(KEY, 4096)
    return np.asarray(jax.jit(jax.vmap(lambda key: learner(key, body, OUTSIDE)))(keys))


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_gibbs_learner_matches_rejection_sampling(noise):
    body = jaxmc.VersionSpace(X, LABELS, noise)
    actual = sample_learner(jaxmc.GibbsLearner(legs=16), body)
    expected = np.asarray(jaxmc.rejection(KEY, body, draws=4096).points)
    assert_same_mean(np.hstack([actual, actual**2]), np.hstack([expected, expected**2]))


def test_bayes_point_learner_is_closer_to_mean_than_draws():
    body = jaxmc.VersionSpace(X, LABELS)
    expected = jaxmc.rejection(KEY, body, draws=4096)
    actual = sample_learner(jaxmc.BayesPointLearner(), body)
    assert (actual @ X.T * LABELS > 0).all()

    def compute_mean_distance(points):
        return np.linalg.norm(points - np.asarray(expected.mean_direction), axis=1).mean()

    assert compute_mean_distance(actual) < 0.5 * compute_mean_distance(np.asarray(expected.points))


def test_bayes_point_learner_is_accurate_with_many_noisy_labels():
    generator = np.random.default_rng(2)
    instances = generator.normal(size=(400, 4))
    labels = np.sign(instances[:, 0] + 0.3 * generator.normal(size=400))
    body, guess = jaxmc.VersionSpace(instances, labels, 0.3), jnp.eye(4)[0]
    learned = jax.vmap(lambda key: jaxmc.BayesPointLearner()(key, body, guess))
    assert learned(jax.random.split(KEY, 32))[:, 0].min() > 0.99


@pytest.mark.parametrize(
    ("optimizer", "sharpness"),
    [(optax.adam(0.03), 10), (optax.sgd(0.03, 0.9), 10), (optax.lbfgs(), 10), (optax.lbfgs(), 2)],
)
def test_optax_learner_matches_logistic_regression(optimizer, sharpness):
    generator = np.random.default_rng(1)
    instances = generator.normal(size=(60, 4))
    instances /= np.linalg.norm(instances, axis=1, keepdims=True)
    labels = np.sign(instances[:, 0] + 0.5 * generator.normal(size=60))
    # Large instances make the penalty negligible.
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(1e3 * instances, labels).coef_
    labelled = jaxmc.Labelled(instances, labels).padded(5)
    body = jaxmc.VersionSpace(labelled.instances, labelled.labels)
    learned = jaxmc.OptaxLearner(optimizer, 400, sharpness)(KEY, body, OUTSIDE)
    np.testing.assert_allclose(learned, expected[0] / np.linalg.norm(expected), atol=2e-3)
