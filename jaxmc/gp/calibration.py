"""Calibration of the predicted probabilities on each label's prediction from the earlier ones.

Leave-one-out predictions would not do. Later queries depend on a label and so reveal it: on random
labels, their error is about 30%.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import dot
from jaxmc.gp.config import CALIBRATION_CONFIG
from jaxmc.gp.probit import compute_gaps, compute_log_probabilities
from jaxmc.gp.propagation import Cavities, Observations


class Calibration(NamedTuple):
    """`p ~ max((1 - sum(lapses)) * probit(inverse_temperature * gaps) + lapses, floors)`.

    In a regression, the standard deviation is divided by `inverse_temperature`.
    """

    inverse_temperature: jax.Array  # []
    lapses: jax.Array  # [classes], the probability that a label is this class at random
    floors: jax.Array  # [classes], not 0 for a class that is not yet seen

    @classmethod
    @jax.jit(static_argnums=0)
    def from_predictions(cls, predictions: Cavities, observations: Observations) -> Self:
        """Return the posterior mean over a grid of temperatures and of rates of random labels."""
        config, counts = CALIBRATION_CONFIG, observations.count_classes()
        class_indices, values, class_mask = observations
        grid = np.geomspace(*config.inverse_temperature_grid)
        temperatures, mask = jnp.asarray(grid, float), observations.mask
        median = config.inverse_temperature_median * (class_mask.sum() / 2) ** config.class_exponent
        log_prior = (
            -((jnp.log(temperatures / median) / config.inverse_temperature_log_std) ** 2) / 2
        )
        if observations.is_regression:
            squares = jnp.sum(
                (values - predictions.means[0]) ** 2 / predictions.variances, where=mask
            )
            log_evidences = mask.sum() * jnp.log(temperatures) - squares * temperatures**2 / 2
            weights = jax.nn.softmax(log_evidences + log_prior)
            limit = (mask.sum() + 1) / (mask.sum() + 1 + config.overfitted_label_count)
            return cls(jnp.minimum(dot(weights, temperatures), limit), jnp.zeros(1), jnp.zeros(1))

        gaps = compute_gaps(*predictions, class_mask)
        log_probabilities = compute_log_probabilities(gaps[:, :, None] * temperatures[None, None])
        likelihoods = jnp.exp(log_probabilities[class_indices, jnp.arange(len(mask))])
        lapse_rates = jnp.asarray(np.array(config.lapse_rates), float)
        rates = lapse_rates[None, None]
        likelihoods = (1 - rates) * likelihoods[:, :, None] + rates / class_mask.sum()
        log_evidences = jnp.log(likelihoods).sum(axis=0, where=mask[:, None, None])
        log_priors = log_prior[:, None] + jnp.log(jnp.array(config.lapse_prior))[None]
        weights = jax.nn.softmax(log_evidences + log_priors, axis=None)
        lapses = dot(weights.sum(axis=0), lapse_rates) * class_mask / class_mask.sum()
        # Laplace's rule of succession: n labels without a class leave it about 1 / (n + 2).
        is_unseen = class_mask & (counts == 0)
        floors = is_unseen / jnp.maximum(is_unseen.sum(), 1) / (counts.sum() + 2)
        return cls(
            jnp.exp(dot(weights.sum(axis=1), jnp.log(temperatures))),
            lapses,
            floors,
        )

    @classmethod
    def create_identity(cls, class_count: int) -> Self:
        return cls(jnp.ones(()), jnp.zeros(class_count), jnp.zeros(class_count))

    def compute_probabilities(self, gaps: jax.Array) -> jax.Array:
        """Return `p`, `[classes, rows]`."""
        probabilities = jnp.exp(compute_log_probabilities(self.inverse_temperature * gaps))
        probabilities = (1 - self.lapses.sum()) * probabilities + self.lapses[:, None]
        probabilities = jnp.maximum(probabilities, self.floors[:, None])
        return probabilities / probabilities.sum(axis=0, keepdims=True)
