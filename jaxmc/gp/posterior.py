"""The posterior of the `Kernel` family: its predictions, its look-ahead model and its game."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmc._math import dot
from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc.active import Candidates, Labelled
from jaxmc.gp.acquisition import GaussianLookahead, Objective, exclude_duplicates, sample_shortlist
from jaxmc.gp.calibration import Calibration
from jaxmc.gp.config import ACQUISITION_CONFIG, INFERENCE_CONFIG
from jaxmc.gp.game import GaussianGame, rate_options
from jaxmc.gp.kernels import Covariance, Hyperparameters
from jaxmc.gp.probit import approximate_probabilities, compute_gaps, compute_uncertainty
from jaxmc.gp.propagation import Cavities, Moments, Observations, add_jitter
from jaxmc.gp.sampling import LatentDraws, sample_by_billiard
from jaxmc.status import Status


class _RowMoments(NamedTuple):
    """The scores of some rows, with the rows first."""

    means: jax.Array  # [rows, classes]
    variances: jax.Array  # [rows], without the noise
    prior_variances: jax.Array  # [rows]
    cross_gram: jax.Array  # [rows, basis]
    loadings: jax.Array  # [rows, basis], on u
    whitened: jax.Array  # [rows, any], on the standard normal deviations of u


@pytree_dataclass
class KernelPosterior:
    """The `GamePosterior` of `Kernel`. Its mean is the kernel Bayes point.

    The basis spans only a subspace of the kernel's feature space. The orthogonal complement keeps
    its prior, so the variance is high far from the labels.
    """

    covariance: Covariance
    parameters: Hyperparameters
    objective: Objective
    labelled: Labelled
    observations: Observations  # with the basis first
    basis: Any  # its embedded rows
    moments: Moments
    cavities: Cavities
    calibration: Calibration
    classes: jax.Array  # [classes]
    status: jax.Array  # []
    is_noise_free: bool = static_field()
    lookahead: GaussianLookahead | None = None  # if set, the result of `build_lookahead`

    def compute_moments(self, instances: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the scores' means, `[classes, rows]`, and noise-free variances, `[rows]`."""
        rows = self._compute_row_moments(self.covariance.embed_rows(instances))
        return rows.means.T, rows.variances

    def chances(self, instances: jax.Array) -> jax.Array:
        """Return calibrated class probabilities, `[classes, rows]`, for `[rows, dim]` instances."""
        means, variances = self.compute_moments(instances)
        gaps = compute_gaps(means, variances + self.parameters.noise, self.observations.class_mask)
        return self.calibration.compute_probabilities(gaps)

    def predict(self, instances: jax.Array) -> jax.Array:
        """Return the class with the highest mean score, `[rows]`."""
        return self.classes[self._compute_mean_gaps(instances).argmax(axis=0)]

    def compute_margins(self, instances: jax.Array) -> jax.Array:
        if self.observations.is_regression:
            raise ValueError("A regression has no margins. Use QueryByCommittee or the default.")
        return -jnp.sort(self._compute_mean_gaps(instances), axis=0)[-2]

    def build_lookahead(
        self, key: jax.Array, candidates: Candidates, member_count: int = 0, isotropic: bool = False
    ) -> GaussianLookahead:
        """A Gaussian has no members, and measures error on the candidates in any space."""
        if self.lookahead is not None:
            return self.lookahead
        pending = Labelled.empty(candidates.instances.shape[1])
        return self.build_lookahead_with_pending(key, candidates, pending)

    def build_lookahead_with_pending(
        self, key: jax.Array, candidates: Candidates, pending: Labelled
    ) -> GaussianLookahead:
        """Return the look-ahead model if the `pending` instances are queried but not answered."""
        count = len(candidates.instances)
        instances = jnp.vstack([candidates.instances, pending.instances])
        embedded = self.covariance.embed_rows(instances)
        scores, is_covering = self._compute_row_moments(embedded), self._should_cover()
        sizes = jnp.where(is_covering, 1, self._compute_shortlist_sizes(scores)[:count])
        is_greedy = ~is_covering & (self.objective.target_index is not None)
        shortlist, weights = sample_shortlist(key, sizes, candidates.available, is_greedy)
        rows = jnp.append(shortlist, count + jnp.arange(pending.slots))

        embedded, scores = jax.tree.map(lambda leaf: leaf[rows], (embedded, scores))
        prior = self.covariance.compute_gram(self.parameters, embedded, embedded)
        basis_variances = self.covariance.compute_diagonal(self.parameters, self.basis)
        coverages = self._compute_similarities(scores.cross_gram, scores, basis_variances)
        is_available = rows < candidates.available
        model = GaussianLookahead(
            shortlist=rows,
            is_allowed=exclude_duplicates(instances[rows], is_available, self.labelled, pending),
            weights=jnp.pad(weights, (0, pending.slots)),
            means=scores.means.T,
            variances=scores.variances,
            coverages=coverages.max(axis=1, where=self._basis_mask[None], initial=0),
            covariances=prior
            - dot(scores.loadings, scores.loadings.T)
            + dot(scores.whitened, scores.whitened.T),
            similarities=self._compute_similarities(prior, scores, scores.prior_variances),
            class_mask=self.observations.class_mask,
            noise=add_jitter(self.parameters.noise, scores.prior_variances.mean()),
            objective=self._adapt_objective(),
            is_covering=is_covering,
            query_count=self.labelled.count,
        )
        return jax.lax.fori_loop(
            0, pending.count, lambda i, model: model.condition_on_pending(len(shortlist) + i), model
        )

    def build_game(
        self, key: jax.Array, candidates: Candidates, horizon: jax.Array, arms: str, walks: int
    ) -> tuple[GaussianGame, jax.Array]:
        """The options are the best-rated rows of the shortlist, and others in its order."""
        config, (model_key, answers_key) = ACQUISITION_CONFIG, jax.random.split(key)
        model = self.build_lookahead(model_key, candidates)
        ratings = rate_options(model, arms, horizon)
        best = jax.lax.top_k(ratings, min(config.best_option_count, len(ratings)))[1]
        is_best = (jnp.arange(len(ratings))[:, None] == best[None]).any(axis=1)
        order = jnp.argsort(2 * ~model.is_allowed + ~is_best, stable=True)
        model = model.keep_options(order, config.option_count)
        instances, indices = (field[model.shortlist] for field in candidates[:2])
        options = Candidates(instances, indices, model.is_allowed.sum(dtype=jnp.int32))
        answers, status = self._sample_answers(answers_key, instances, walks)
        return GaussianGame(model, options, answers, horizon, arms), status

    @property
    def _basis_mask(self) -> jax.Array:
        return self.observations.mask[: len(self.moments.inverse_factor)]

    def _should_cover(self) -> jax.Array:
        """Cover the space until two classes and any target are seen."""
        counts, objective = self.observations.count_classes(), self.objective
        is_early = counts.sum() < objective.initial_label_count
        if self.observations.is_regression:
            return is_early
        if (target := objective.target_index) is not None:
            return (target < 0) | (counts[target] == 0)
        return is_early | (jnp.sum(counts > 0) < 2)

    def _adapt_objective(self) -> Objective:
        """While a declared class is unseen, every second query covers the space."""
        has_unseen_class = (
            self.observations.class_mask & (self.observations.count_classes() == 0)
        ).any()
        period = jnp.where(has_unseen_class, 2, self.objective.covering_period)
        return self.objective._replace(covering_period=period)

    def _compute_shortlist_sizes(self, scores: _RowMoments) -> jax.Array:
        means, class_mask = scores.means.T, self.observations.class_mask
        if self.observations.is_regression:
            return scores.variances
        if (target := self.objective.target_index) is not None:
            gaps = compute_gaps(means, scores.variances + self.parameters.noise, class_mask)
            return approximate_probabilities(gaps)[target] + 1e-30
        uncertainties = compute_uncertainty(compute_gaps(means, scores.variances, class_mask))
        sizes = uncertainties**self.objective.uncertainty_exponent
        return sizes + ACQUISITION_CONFIG.uniform_weight * sizes.mean() + 1e-9

    def _compute_similarities(
        self, gram: jax.Array, rows: _RowMoments, column_variances: jax.Array
    ) -> jax.Array:
        """Return `exp(correlation - 1)`, for the prior correlation without the intercept."""
        intercept = self.parameters.intercept
        row_scales, column_scales = (
            jax.lax.rsqrt(jnp.maximum(variances - intercept, 1e-6))
            for variances in (rows.prior_variances, column_variances)
        )
        correlations = (gram - intercept) * row_scales[:, None] * column_scales[None]
        return jnp.exp(jnp.minimum(correlations, 1) - 1)

    def _sample_answers(
        self, key: jax.Array, instances: jax.Array, count: int
    ) -> tuple[jax.Array, jax.Array]:
        """Return the class indices that `count` surrogates give, `[count, rows]`, and a status."""
        observations, parameters = self.observations, self.parameters
        if observations.is_regression:
            return jnp.zeros((count, len(instances)), jnp.int32), jnp.int32(Status.OK)
        draws_key, residual_key = jax.random.split(key)
        draws, embedded = (
            self._sample_latents(draws_key, count),
            self.covariance.embed_rows(instances),
        )
        loadings = dot(self._compute_cross_gram(embedded), draws.inverse_factor.T)
        prior = self.covariance.compute_gram(parameters, embedded, embedded)
        noises = add_jitter(parameters.noise, 10 * jnp.diag(prior))
        factor = jnp.linalg.cholesky(prior - dot(loadings, loadings.T) + jnp.diag(noises))
        # Surrogates that share a draw still differ in the residual.
        means = dot(draws.points, loadings.T)[jnp.arange(count) % len(draws.points)]
        scores = means + dot(jax.random.normal(residual_key, means.shape), factor.T)
        scores = jnp.where(observations.class_mask[None, :, None], scores, -jnp.inf)
        return scores.argmax(axis=1).astype(jnp.int32), draws.status

    def _sample_latents(self, key: jax.Array, count: int) -> LatentDraws:
        """Draw by billiard, or from the Gaussian if some labels are outside the basis."""
        inverse_factor, means, root = self.moments
        if len(inverse_factor) < self.labelled.slots:
            normals = jax.random.normal(key, (min(count, len(root)), len(means), len(root)))
            points = means[None] + dot(normals, root)
            return LatentDraws(inverse_factor, points, jnp.int32(Status.OK))
        gram = jnp.where(self._basis_mask[:, None], self._compute_cross_gram(self.basis), 0)
        noise = None if self.is_noise_free else self.parameters.noise
        return sample_by_billiard(key, gram, noise, self.observations)

    def _compute_mean_gaps(self, instances: jax.Array) -> jax.Array:
        means = self.compute_moments(instances)[0]
        return compute_gaps(means, jnp.ones(1), self.observations.class_mask)

    def _compute_cross_gram(self, embedded: Any) -> jax.Array:
        gram = self.covariance.compute_gram(self.parameters, embedded, self.basis)
        return jnp.where(self._basis_mask[None], gram, 0)

    def _compute_row_moments(self, embedded: Any) -> _RowMoments:
        inverse_factor, means, root = self.moments
        cross_gram = self._compute_cross_gram(embedded)
        loadings = dot(cross_gram, inverse_factor.T)
        whitened = dot(loadings, root.T)
        prior = self.covariance.compute_diagonal(self.parameters, embedded)
        variances = prior - jnp.square(loadings).sum(axis=1) + jnp.square(whitened).sum(axis=1)
        variances = jnp.maximum(variances, INFERENCE_CONFIG.jitter * prior)
        return _RowMoments(dot(loadings, means.T), variances, prior, cross_gram, loadings, whitened)
