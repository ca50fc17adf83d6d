"""Expectation propagation (EP): a Gaussian approximation of the posterior of the scores.

The scores of a *basis* of labelled rows are `factor @ u`, where `u` has a standard normal prior.
Any row's score is `loadings @ u` plus an independent residual. Each label is replaced by a Gaussian
*site*, fitted against its *cavity*: the row's score as predicted from all the other labels.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxmc._math import dot
from jaxmc.gp.config import INFERENCE_CONFIG
from jaxmc.gp.probit import ADFUpdate, compute_adf_update


class Observations(NamedTuple):
    """The labels. A model with one class is a regression."""

    class_indices: jax.Array  # [slots], -1 for a free slot
    values: jax.Array  # [slots], a regression's targets
    class_mask: jax.Array  # [classes], False for padding

    @property
    def mask(self) -> jax.Array:
        return self.class_indices >= 0

    @property
    def is_regression(self) -> bool:
        return len(self.class_mask) == 1

    def count_classes(self) -> jax.Array:
        """Return the number of labels of each class, `[classes]`."""
        return (jnp.arange(len(self.class_mask))[:, None] == self.class_indices[None]).sum(axis=1)


class Sites(NamedTuple):
    """Each label's factor `exp(shift * score - precision * score**2 / 2)`."""

    precisions: jax.Array  # [slots]
    shifts: jax.Array  # [classes, slots]

    @classmethod
    def from_observations(cls, observations: Observations) -> Self:
        """Return the initial sites, which are near those of one label under the prior."""
        class_indices, _, class_mask = observations
        is_label = jnp.arange(len(class_mask))[:, None] == class_indices[None]
        shifts = 1.5 * (is_label - 1 / class_mask.sum())
        is_used = class_mask[:, None] & observations.mask[None]
        return cls(observations.mask.astype(float), jnp.where(is_used, shifts, 0))


class Moments(NamedTuple):
    """The posterior of `u`. Every class's covariance is `covariance_root.T @ covariance_root`."""

    inverse_factor: jax.Array  # [basis, basis]; loadings are `cross_gram @ inverse_factor.T`
    means: jax.Array  # [classes, basis]
    covariance_root: jax.Array  # [any, basis]


class Cavities(NamedTuple):
    """The prediction of each label's noisy scores from other labels."""

    means: jax.Array  # [classes, slots]
    variances: jax.Array  # [slots]


class Design(NamedTuple):
    """The labelled rows in terms of `u`."""

    inverse_factor: jax.Array  # [basis, basis]
    loadings: jax.Array  # [slots, basis]
    residual_variances: jax.Array  # [slots], with the noise

    @classmethod
    def from_gram(cls, gram: jax.Array, variances: jax.Array, noise: jax.Array) -> Self:
        """Factorize `gram`, `[slots, basis]`, whose leading rows are the basis.

        `variances` is the prior variance of each row, and `noise` that of the noise. Half of it
        goes into the basis, which keeps the factor well conditioned in float32.
        """
        size, half_noises = gram.shape[1], add_jitter(noise, variances) / 2
        factor = jnp.linalg.cholesky(gram[:size] + jnp.diag(half_noises[:size]))
        inverse_factor = invert_triangular(factor)
        others = dot(gram[size:], inverse_factor.T)
        unexplained = jnp.maximum(variances[size:] - jnp.square(others).sum(axis=1), 0)
        residuals = jnp.append(half_noises[:size], unexplained + 2 * half_noises[size:])
        return cls(inverse_factor, jnp.vstack([factor, others]), residuals)


def add_jitter(noise: jax.Array, variances: jax.Array) -> jax.Array:
    """Return the noise variance of rows whose prior has `variances`."""
    return noise + INFERENCE_CONFIG.jitter * (1 + variances)


def invert_triangular(factor: jax.Array) -> jax.Array:
    return solve_triangular(factor, jnp.eye(len(factor)), lower=True)


def run_sweep(
    design: Design, observations: Observations, sites: Sites
) -> tuple[Sites, Moments, Cavities]:
    """Return the sites after one parallel update, and the moments and cavities before it."""
    loadings, residuals, mask = design.loadings, design.residual_variances, observations.mask
    if observations.is_regression:  # the sites are the likelihood itself
        sites = Sites(mask / residuals, jnp.where(mask, observations.values / residuals, 0)[None])
    precision = jnp.eye(loadings.shape[1]) + dot(loadings.T, sites.precisions[:, None] * loadings)
    root = invert_triangular(jnp.linalg.cholesky(precision))
    whitened = dot(loadings, root.T)
    whitened_means, variances = dot(sites.shifts, whitened), jnp.square(whitened).sum(axis=1)
    moments = Moments(design.inverse_factor, dot(whitened_means, root), root)

    retained = jnp.maximum(1 - sites.precisions * variances, 1e-6)
    means = (dot(whitened_means, whitened.T) - variances[None] * sites.shifts) / retained[None]
    variances /= retained
    cavities = Cavities(means, variances + residuals)
    if observations.is_regression:
        return sites, moments, cavities

    mean_steps, steps = jax.vmap(compute_adf_update, (1, 0, None, 0))(
        means, cavities.variances, observations.class_mask, observations.class_indices
    )
    scales = jnp.where(mask, 1 / (1 - steps * variances), 0)
    matched = Sites(scales * steps, scales[None] * (mean_steps.T + steps[None] * means))
    damping = INFERENCE_CONFIG.damping
    return jax.tree.map(lambda a, b: a + damping * (b - a), sites, matched), moments, cavities


def run_propagation(design: Design, observations: Observations) -> tuple[Moments, Cavities]:
    """Return the moments and the cavities after the configured number of sweeps."""
    sites = Sites.from_observations(observations)
    if observations.is_regression:
        return run_sweep(design, observations, sites)[1:]
    moments = Moments(
        design.inverse_factor, sites.shifts[:, : len(design.inverse_factor)], design.inverse_factor
    )
    return jax.lax.fori_loop(
        0,
        INFERENCE_CONFIG.sweep_count,
        lambda _, state: run_sweep(design, observations, state[0]),
        (sites, moments, Cavities(sites.shifts, sites.precisions)),
    )[1:]


def predict_in_order(
    design: Design, observations: Observations, order: jax.Array, count: jax.Array
) -> Cavities:
    """Predict each slot of `order[:count]` from earlier ones, by assumed-density filtering."""
    type State = tuple[jax.Array, jax.Array, Cavities]
    class_indices, values, class_mask = observations

    def observe_label(step: jax.Array, state: State) -> State:
        (means, covariance, predictions), slot = state, order[step]
        loadings = design.loadings[slot]
        covariances, mean = dot(covariance, loadings), dot(means, loadings)
        variance = jnp.maximum(dot(loadings, covariances), 0) + design.residual_variances[slot]
        if observations.is_regression:
            update = ADFUpdate((values[slot] - mean) / variance, 1 / variance)
        else:
            update = compute_adf_update(mean, variance, class_mask, class_indices[slot])
        return (
            means + jnp.outer(update.mean_step, covariances),
            covariance - jnp.outer(update.covariance_step * covariances, covariances),
            Cavities(
                predictions.means.at[:, slot].set(mean),
                predictions.variances.at[slot].set(variance),
            ),
        )

    slot_count, size = design.loadings.shape
    predictions = Cavities(jnp.zeros((len(class_mask), slot_count)), jnp.ones(slot_count))
    initial = jnp.zeros((len(class_mask), size)), jnp.eye(size), predictions
    return jax.lax.fori_loop(0, count, observe_label, initial)[2]


def compute_evidence_gradient(moments: Moments, class_mask: jax.Array) -> jax.Array:
    """Return the log marginal likelihood's gradient by the noisy Gram matrix of the basis."""
    inverse_factor, means, root = moments
    # Only differences between classes are observed.
    dimension_count = jnp.maximum(class_mask.sum() - 1, 1)
    reduction = jnp.eye(len(root)) - dot(root.T, root)
    inner = dot(means.T, means) - dimension_count * reduction
    return dot(inverse_factor.T, dot(inner, inverse_factor)) / 2
