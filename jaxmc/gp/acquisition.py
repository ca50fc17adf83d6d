"""The look-ahead model of the `Kernel` family: a Gaussian over the scores of a shortlist.

A sample of hypotheses would split once per class at each label, and soon be exhausted. A Gaussian
instead takes a rank-one update per label.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import dot
from jaxmc.active import Labelled
from jaxmc.gp.config import ACQUISITION_CONFIG, PriorConfig
from jaxmc.gp.probit import (
    approximate_probabilities,
    compute_adf_update,
    compute_gaps,
    compute_uncertainty,
)


class Objective(NamedTuple):
    """What a query is for. `PriorConfig` describes the first four fields."""

    uses_herding: jax.Array  # []
    uncertainty_exponent: jax.Array  # []
    initial_label_count: jax.Array  # []
    covering_period: jax.Array  # []
    target_index: jax.Array | None = None  # [], the class to find, or -1 if it has no index yet

    @classmethod
    def from_config(cls, config: PriorConfig) -> Self:
        return cls(
            *(jnp.asarray(np.array(getattr(config, name), float)) for name in cls._fields[:4])
        )


class GaussianLookahead(NamedTuple):
    """The `LookaheadModel` of `Kernel`. Its rows are the test points.

    The leading rows are the *options*, which can be queried. Outside a tree, all rows are.
    """

    shortlist: jax.Array  # [options]
    is_allowed: jax.Array  # [options]
    weights: jax.Array  # [rows], the fraction of the space that each row represents
    means: jax.Array  # [classes, rows]
    variances: jax.Array  # [rows]
    coverages: jax.Array  # [rows], the highest similarity to a queried row
    covariances: jax.Array  # [options, rows]
    similarities: jax.Array  # [options, rows]
    class_mask: jax.Array  # [classes]
    noise: jax.Array  # [], a variance
    objective: Objective
    is_covering: jax.Array  # [], whether to ignore the labels and only cover the space
    query_count: jax.Array  # [], of the labelled and the pending rows

    def compute_disagreement(self) -> jax.Array:
        """In a regression, return the variance instead."""
        return self._compute_row_errors()[: len(self.shortlist)]

    def compute_gains(self, horizon: jax.Array) -> jax.Array:
        """Return `u[j] * herding[j]` or `u[j] * variance[j]` for each option `j`, where

            herding[j] = sum_i(weight[i] * u[i]**q * max(similarity[i, j] - coverage[i], 0)),
            variance[j] = sum_i(weight[i] * u[i]**q * correlation[i, j]**2),

        `u` is the uncertainty, and `q` is the objective's exponent. A regression sums squared
        covariances. In a search for a target class, return its probability instead.
        """
        count, objective = len(self.shortlist), self.objective
        noisy_variances = self.variances[:count] + self.noise
        is_turn = (
            self.query_count + 1
        ) % objective.covering_period == 0  # never, for a period of 0
        is_covering = self.is_covering | (
            is_turn & (self.query_count >= ACQUISITION_CONFIG.covering_delay)
        )
        if len(self.class_mask) == 1:
            masses, factors, scales = self.weights, jnp.ones(()), jnp.ones_like(self.variances)
        else:
            gaps = compute_gaps(self.means[:, :count], noisy_variances, self.class_mask)
            factors = jnp.where(is_covering, 1, compute_uncertainty(gaps))
            exponent = jnp.where(is_covering, 0, objective.uncertainty_exponent)
            masses, scales = self.weights * self._compute_row_errors() ** exponent, self.variances
        # XLA takes up to three times as long if the square comes first.
        terms = self.covariances * (masses / scales)[None] * self.covariances
        variance_gains = terms.sum(axis=1) / noisy_variances
        excess = jnp.maximum(self.similarities - self.coverages[None], 0)
        herding_gains = jnp.sum(excess * masses[None], axis=1)
        uses_herding = is_covering | (objective.uses_herding > 0) & (len(self.class_mask) > 1)
        gains = factors * jnp.where(uses_herding, herding_gains, variance_gains)
        if objective.target_index is None:
            return gains
        return jnp.where(self.is_covering, gains, self.compute_target_probabilities()[:count])

    def compute_target_probabilities(self) -> jax.Array:
        """Return each row's probability of the target class, `[rows]`."""
        gaps = compute_gaps(self.means, self.variances + self.noise, self.class_mask)
        return approximate_probabilities(gaps)[self.objective.target_index]

    def compute_error(self) -> jax.Array:
        """Return the mean uncertainty over the space, or in a regression the mean variance."""
        return dot(self.weights, self._compute_row_errors())

    def select_batch(self, first_option: jax.Array, count: jax.Array) -> jax.Array:
        """Greedily extend `first_option` up to `count`. Returns `[options]`, padded with -1."""
        type State = tuple[GaussianLookahead, jax.Array, jax.Array]

        def add_option(index: jax.Array, state: State) -> State:
            model, novelty, batch = state
            previous = batch[index - 1]
            if self.objective.target_index is None:
                # Under noise a near-duplicate still has a gain, but a batch should be diverse.
                squares = self.covariances[previous] ** 2 / self.variances[previous]
                novelty = jnp.minimum(novelty, jnp.maximum(1 - squares / self.variances, 1e-6))
            model = model.condition_on_pending(previous)
            gains = jnp.where(model.is_allowed, novelty * model.compute_gains(count), -jnp.inf)
            return model, novelty, batch.at[index].set(jnp.argmax(gains))

        count = jnp.minimum(count, self.is_allowed.sum())
        batch = jnp.full(len(self.shortlist), -1).at[0].set(first_option)
        initial = self, jnp.ones(len(self.shortlist)), batch
        return jax.lax.fori_loop(1, count, add_option, initial)[2]

    def condition_on_pending(self, option: jax.Array) -> Self:
        """Exclude `option`, and reduce the covariances as if its noisy scores were observed."""
        return self._observe_option(option, 1 / (self.variances[option] + self.noise))

    def condition_on_label(self, option: jax.Array, class_index: jax.Array) -> Self:
        """Exclude `option`, and match the moments given its label."""
        if len(self.class_mask) == 1:  # a regression's variances do not depend on the answer
            return self.condition_on_pending(option)
        variance = self.variances[option] + self.noise
        update = compute_adf_update(self.means[:, option], variance, self.class_mask, class_index)
        means = self.means + update.mean_step[:, None] * self.covariances[option][None]
        return self._observe_option(option, update.covariance_step)._replace(means=means)

    def keep_options(self, order: jax.Array, count: int) -> Self:
        """Permute the rows by `order`, and keep the first `count` as options."""
        options = order[:count]
        return self._replace(
            shortlist=self.shortlist[options],
            is_allowed=self.is_allowed[options],
            weights=self.weights[order],
            means=self.means[:, order],
            variances=self.variances[order],
            coverages=self.coverages[order],
            covariances=self.covariances[options][:, order],
            similarities=self.similarities[options][:, order],
        )

    def _compute_row_errors(self) -> jax.Array:
        if len(self.class_mask) == 1:
            return self.variances
        return compute_uncertainty(compute_gaps(self.means, self.variances, self.class_mask))

    def _observe_option(self, option: jax.Array, step: jax.Array) -> Self:
        row = self.covariances[option]
        return self._replace(
            is_allowed=self.is_allowed.at[option].set(False),
            query_count=self.query_count + 1,
            variances=jnp.maximum(self.variances - step * row**2, 1e-4 * self.variances),
            coverages=jnp.maximum(self.coverages, self.similarities[option]),
            covariances=self.covariances - step * row[: len(self.shortlist), None] * row[None],
        )


def sample_shortlist(
    key: jax.Array, sizes: jax.Array, available: jax.Array, is_greedy: jax.Array | bool = False
) -> tuple[jax.Array, jax.Array]:
    """Sample among the first `available` rows, in proportion to their positive `sizes`.

    This is priority sampling, which takes every row if all fit. Returns the sampled rows, and
    weights that give unbiased means over the available ones. `is_greedy` takes the largest instead.
    """
    is_available = jnp.arange(len(sizes)) < available
    divisors = jnp.where(is_greedy, 1, 1 - jax.random.uniform(key, sizes.shape))
    priorities = jnp.append(jnp.where(is_available, sizes / divisors, 0), 0)
    count = min(ACQUISITION_CONFIG.shortlist_size, len(sizes))
    priorities, rows = jax.lax.top_k(priorities, count + 1)
    weights = jnp.where(is_available, jnp.maximum(1, priorities[-1] / sizes), 0) / available
    return rows[:-1], weights[rows[:-1]]


def exclude_duplicates(rows: jax.Array, is_allowed: jax.Array, *queried: Labelled) -> jax.Array:
    """Clear `is_allowed` for duplicates of `queried` instances, unless that would leave no row.

    The model gains from a repeated noisy label, but an annotator would repeat the same answer.
    """
    known = jax.tree.map(lambda *parts: jnp.concatenate(parts), *queried)
    if known.slots == 0:
        return is_allowed
    center = rows.mean(axis=0, keepdims=True, where=is_allowed[:, None])
    rows, instances = rows - center, known.instances - center
    total_variance = jnp.square(rows).sum(axis=1).mean(where=is_allowed)
    # A product finds the nearest instance, but is too coarse for the distance to it.
    offsets = jnp.square(instances).sum(axis=1)[None] - 2 * dot(rows, instances.T)
    nearest = jnp.argmin(jnp.where(known.mask[None], offsets, jnp.inf), axis=1)
    distances = jnp.square(rows - instances[nearest]).sum(axis=1)
    is_close = distances <= ACQUISITION_CONFIG.duplicate_distance**2 * total_variance
    is_new = is_allowed & ~(is_close & known.mask[nearest])
    return jnp.where(is_new.any(), is_new, is_allowed)
