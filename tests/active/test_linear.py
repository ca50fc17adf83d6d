"""The linear family's likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxmc
from tests.statistics import assert_mean

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(8, 4))


def test_noisy_labels_have_probit_probabilities():
    family, weights = jaxmc.Linear(noise=1.5), jnp.array([1.0, 0.5, 0, 0])
    labels = jax.vmap(lambda key: family.label(key, weights, X))(jax.random.split(KEY, 20_000))
    assert_mean(labels > 0, stats.norm.cdf(X @ weights / 1.5))
