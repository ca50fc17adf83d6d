"""Selection of the kernel, the relevances and the noise by marginal likelihood."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc.gp.config import INFERENCE_CONFIG, PriorConfig
from jaxmc.gp.kernels import Covariance, Hyperparameters
from jaxmc.gp.propagation import Design, Observations, Sites, compute_evidence_gradient, run_sweep

_SCALAR_COUNT = len(Hyperparameters._fields) - 1
_NOISE_INDEX = Hyperparameters._fields.index("noise")


class Hyperprior(NamedTuple):
    """Independent log-normal priors of the flattened `Hyperparameters`."""

    medians: jax.Array  # [scalars + dim]
    log_stds: jax.Array  # [scalars + dim]

    @classmethod
    def from_config(
        cls, config: PriorConfig, components: tuple[str, ...], dim: int, column_count: Any
    ) -> Self:
        """Keep only the named `components`, with the total variance of all.

        `column_count` of the `dim` columns are not constant.
        """
        names = Hyperparameters._fields[1:_NOISE_INDEX]
        medians = np.r_[config.medians, 1, np.ones(dim)]
        variances = medians[1:_NOISE_INDEX] * np.isin(names, components)
        medians[1:_NOISE_INDEX] = variances * medians[1:_NOISE_INDEX].sum() / variances.sum()
        xp: Any = jnp if isinstance(column_count, jax.Array) else np
        base, slope = config.relevance_std
        relevance_std = base + slope * xp.log(xp.maximum(column_count, 1))
        log_stds = xp.concatenate([xp.array([*config.log_stds, 0.5]), xp.full(dim, relevance_std)])
        return cls(jnp.asarray(medians, float), jnp.asarray(log_stds, float))

    def fix_noise(self, variance: Any) -> Self:
        """Return a copy in which the noise has this `variance`."""
        return type(self)(
            self.medians.at[_NOISE_INDEX].set(variance), self.log_stds.at[_NOISE_INDEX].set(0)
        )

    def build_parameters(self, z_scores: jax.Array) -> Hyperparameters:
        values = self.medians * jnp.exp(self.log_stds * z_scores)
        return Hyperparameters._make([*values[:_SCALAR_COUNT], values[_SCALAR_COUNT:]])


def maximize_evidence(
    covariance: Covariance, prior: Hyperprior, embedded: Any, observations: Observations
) -> Hyperparameters:
    """Return the mode of the hyperparameters' posterior, given the `embedded` labelled rows.

    Each step is one sweep of EP, and one Adam step on its log marginal likelihood. A query depends
    only on earlier labels, so the way in which it was chosen does not bias that likelihood.
    """
    config, mask = INFERENCE_CONFIG, observations.mask

    def compute_gram(z_scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        parameters = prior.build_parameters(z_scores)
        gram = covariance.compute_gram(parameters, embedded, embedded)
        return jnp.where(mask[:, None] & mask[None], gram, 0), parameters.noise

    def run_step(step: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        z_scores, mean, mean_square, sites = state
        (gram, noise), pull_back = jax.vjp(compute_gram, z_scores)
        design = Design.from_gram(gram, jnp.diag(gram), noise)
        sites, moments, _ = run_sweep(design, observations, sites)
        by_gram = compute_evidence_gradient(moments, observations.class_mask)
        gradient = pull_back((by_gram, jnp.diag(by_gram).sum(where=mask)))[0] - z_scores
        # A kernel that fails here is reported by the final fit.
        gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
        mean += (1 - config.momentum) * (gradient - mean)
        mean_square += (1 - config.square_decay) * (gradient**2 - mean_square)
        # Adding 1, the prior's curvature, keeps a small gradient's step small.
        scale = jax.lax.rsqrt(mean_square / (1 - config.square_decay ** (step + 1)) + 1)
        z_scores += config.step_size * scale * mean / (1 - config.momentum ** (step + 1))
        return z_scores, mean, mean_square, sites

    # Labels of one class would select a constant function, and with it false confidence.
    counts = observations.count_classes()
    is_informative = counts[0] > 2 if observations.is_regression else jnp.sum(counts > 0) > 1
    zeros = jnp.zeros_like(prior.medians)
    initial = zeros, zeros, zeros, Sites.from_observations(observations)
    step_count = jnp.where(is_informative, config.step_count, 0)
    return prior.build_parameters(jax.lax.fori_loop(0, step_count, run_step, initial)[0])
