"""Draws of the labelled rows' scores by billiard, which need no Gaussian approximation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import dot
from jaxmc.billiards.gram_space import GramSpace, sample_noise_free, sample_noisy
from jaxmc.gp.config import INFERENCE_CONFIG
from jaxmc.gp.propagation import Moments, Observations, add_jitter, invert_triangular


class LatentDraws(NamedTuple):
    """Posterior draws of `u`, where the labelled rows' noisy scores are `factor @ u`."""

    inverse_factor: jax.Array  # [slots, slots]
    points: jax.Array  # [draws, classes, slots]
    status: jax.Array  # []

    def compute_moments(self, class_mask: jax.Array) -> Moments:
        means = self.points.mean(axis=0)
        deviations = (self.points - means[None]).reshape(-1, means.shape[1])
        scale = jax.lax.rsqrt((len(self.points) - 1.0) * (class_mask.sum() - 1))
        return Moments(self.inverse_factor, means, scale * deviations)


def sample_by_billiard(
    key: jax.Array, gram: jax.Array, noise: jax.Array | None, observations: Observations
) -> LatentDraws:
    """Sample the scores that give every label. `noise` is a variance, or None for no noise."""
    config, class_mask = INFERENCE_CONFIG, observations.class_mask
    factor, inverse_factor = _factorize_gram(gram, noise)
    body = GramSpace.from_factor(factor, inverse_factor, observations.class_indices, class_mask)
    ray_count = int(np.clip(config.ray_budget // body.is_wall.size, *config.ray_range))
    sample_body = sample_noise_free if noise is None else sample_noisy
    points, status = sample_body(key, body, ray_count, config.draws_per_ray)
    u, is_class = points.reshape(len(points), body.class_count, -1), class_mask[None, :, None]
    u = jnp.where(is_class, u - u.mean(axis=1, keepdims=True, where=is_class), 0)
    return LatentDraws(inverse_factor, u, status)


def _factorize_gram(gram: jax.Array, noise: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """Return a square root of the noisy scores' covariance, and its (pseudo-)inverse."""
    if noise is not None:
        factor = jnp.linalg.cholesky(gram + jnp.diag(add_jitter(noise, jnp.diag(gram))))
        return factor, invert_triangular(factor)
    eigenvalues, eigenvectors = jnp.linalg.eigh(gram)
    is_nonzero = eigenvalues > INFERENCE_CONFIG.min_relative_eigenvalue * eigenvalues[-1]
    inverse_factor = jnp.where(is_nonzero, jax.lax.rsqrt(eigenvalues), 0)[:, None] * eigenvectors.T
    return dot(gram, inverse_factor.T), inverse_factor  # so that equal rows get equal walls
