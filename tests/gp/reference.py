"""The kernel family's definition, sampled in NumPy."""

import functools

import jax.numpy as jnp
import numpy as np

from jaxmc.gp.kernels import Hyperparameters

X = np.random.default_rng(0).normal(size=(8, 2))
LABELS = np.array([1, 3, 2, 1, 0, 0, 0, 0])


def compute_rbf(A, B, xp=jnp):
    return xp.exp(-((A[:, None] - B[None]) ** 2).sum(axis=-1) / 2)


@functools.cache
def sample_prior_scores():
    """Return `[draws, classes, rows]` scores, and whether each draw gives `LABELS` at noise 0.4."""
    generator, gram = np.random.default_rng(0), 0.05 + compute_rbf(X, X, np)
    scores = generator.normal(size=(400_000, 3, 8)) @ np.linalg.cholesky(gram).T
    answers = 1 + (scores + 0.4 * generator.normal(size=scores.shape)).argmax(axis=1)
    return scores, (answers == LABELS)[:, :4].all(axis=1)


def build_parameters(noise):
    """Return the hyperparameters of the kernel `0.05 + compute_rbf`."""
    values = dict.fromkeys(Hyperparameters._fields, 1.0) | {"intercept": 0.05, "noise": noise**2}
    return Hyperparameters(**values)
