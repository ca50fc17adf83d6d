"""The multinomial probit likelihood, and the moments after one label (assumed-density filtering).

A row's label is the class with the highest noisy score. All classes share one covariance, and the
classes are the first axis of every array. A *gap* is a class's mean score minus the highest mean
score, in standard deviations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc.gp.config import INFERENCE_CONFIG


class ADFUpdate(NamedTuple):
    """The effect of one label. Given `k`, the other rows' covariances with the labelled row,

    `means += mean_step[:, None] * k` and `covariance -= covariance_step * outer(k, k)`.
    """

    mean_step: jax.Array  # [classes]
    covariance_step: jax.Array  # []


def compute_gaps(means: jax.Array, variances: jax.Array, class_mask: jax.Array) -> jax.Array:
    """Return the gaps for `[classes, ...]` means and `[...]` variances.

    They are clipped at -40, a probability of 0, which is also the gap of a class not in the mask.
    """
    class_mask = jnp.expand_dims(class_mask, range(1, means.ndim))
    gaps = jnp.where(class_mask, means * jax.lax.rsqrt(variances)[None], -jnp.inf)
    return jnp.maximum(gaps - gaps.max(axis=0, keepdims=True), -40.0)


def compute_log_probabilities(gaps: jax.Array) -> jax.Array:
    """Return the log-probability that each class scores highest, by quadrature over that score."""
    return jax.nn.log_softmax(jax.nn.logsumexp(_evaluate_integrands(gaps)[0], axis=0), axis=0)


def approximate_probabilities(gaps: jax.Array) -> jax.Array:
    """Return `softmax(1.3 * gaps)`, which is much cheaper than the quadrature."""
    weights = jnp.exp(1.3 * gaps)
    return weights / weights.sum(axis=0, keepdims=True)


def compute_uncertainty(gaps: jax.Array) -> jax.Array:
    """Return `1 - sum(p**2)`, the probability that two posterior draws disagree."""
    return jnp.maximum(1 - jnp.square(approximate_probabilities(gaps)).sum(axis=0), 0)


def compute_adf_update(
    means: jax.Array, variance: jax.Array, class_mask: jax.Array, class_index: jax.Array
) -> ADFUpdate:
    """Match the moments of one row's noisy scores, `[classes]`, given that `class_index` wins."""
    gaps = compute_gaps(means, variance, class_mask)
    log_integrands, z_scores, log_cdfs = _evaluate_integrands(gaps)
    is_label = jnp.arange(len(means)) == class_index
    node_weights = jax.nn.softmax(log_integrands[:, class_index])
    hazards = jnp.exp(-(z_scores**2) / 2 - log_cdfs) * (2 / np.pi) ** 0.5
    slopes = jnp.where(class_mask & ~is_label, jnp.sum(node_weights[:, None] * hazards, axis=0), 0)
    gradient = jnp.where(is_label, slopes.sum(), -slopes)  # of the log-likelihood, by the gaps
    # The likelihood depends only on means over deviations, so its gradient gives its curvature.
    curvature = jnp.sum(gradient * (gradient + gaps)) / (class_mask.sum() - 1)
    curvature = jnp.clip(curvature, 0, INFERENCE_CONFIG.max_curvature)
    return ADFUpdate(gradient * jax.lax.rsqrt(variance), curvature / variance)


def _evaluate_integrands(gaps: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the log-density that each class wins with each score, its z-score and its log CDF.

    Each is `[nodes, classes, ...]`. The densities omit a constant factor, and the CDFs are doubled.
    """
    nodes = jnp.asarray(np.linspace(-5, 4, 16), float)
    z_scores = jnp.expand_dims(nodes, range(1, gaps.ndim + 1)) - gaps[None]
    log_cdfs = jnp.log(jax.lax.erfc(-z_scores * 0.5**0.5))
    return log_cdfs.sum(axis=1, keepdims=True) - log_cdfs - z_scores**2 / 2, z_scores, log_cdfs
