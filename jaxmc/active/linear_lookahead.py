"""The look-ahead model of the `Linear` family: a sample of hypotheses that each label partitions.

Each member of the sample is embedded so that the error between two members grows with their
distance. A *cell* is the set of members that give the same labels, and its variance in the
embedding measures the error that remains in it.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jax.typing import ArrayLike

from jaxmc._math import dot, normalize
from jaxmc.active.config import LOOKAHEAD_CONFIG
from jaxmc.active.families import Candidates


class LinearLookahead(NamedTuple):
    """The `LookaheadModel` of `Linear`."""

    shortlist: jax.Array  # [shortlist]
    is_allowed: jax.Array  # [shortlist]
    positive_fractions: jax.Array  # [shortlist], of the members that predict +1
    answers: jax.Array  # [shortlist, members], 1 where the noisy label is +1, else 0
    embeddings: jax.Array  # [members, axes], centered and projected on the principal axes
    squared_norms: jax.Array  # [members], of the centered embeddings before that projection
    labels_per_halving: jax.Array  # [], to halve the error: dim - 1, or infinity with noise

    @classmethod
    def from_members(
        cls,
        key: jax.Array,
        members: jax.Array,
        noise: ArrayLike | None,
        candidates: Candidates,
        isotropic: bool,
    ) -> Self:
        """Shortlist the candidates that split the `[members, dim]` hypotheses most evenly."""
        config, instances = LOOKAHEAD_CONFIG, candidates.instances
        is_available = jnp.arange(len(instances)) < candidates.available
        fractions = jnp.mean(dot(instances, members[: config.screening_members].T) >= 0, axis=1)
        vote_variances = jnp.where(is_available, fractions * (1 - fractions), -1)
        shortlist = jax.lax.top_k(vote_variances, min(len(instances), config.shortlist_size))[1]

        scores = dot(instances[shortlist], members.T)
        positive_fractions = jnp.mean(scores >= 0, axis=1, dtype=float)
        labels_per_halving = jnp.asarray(members.shape[1] - 1, float)
        if noise is not None:
            scores += noise * jax.random.normal(key, (scores.size,)).reshape(scores.shape)
            labels_per_halving = jnp.where(jnp.greater(noise, 0), jnp.inf, labels_per_halving)

        if isotropic:
            embeddings = normalize(members)
        else:
            embeddings = _embed_members(members, instances[: config.max_probes])
        embeddings -= embeddings.mean(axis=0, keepdims=True)
        return cls(
            shortlist=shortlist,
            is_allowed=is_available[shortlist],
            positive_fractions=positive_fractions,
            answers=(scores >= 0).astype(float),
            embeddings=_project_on_principal_axes(embeddings),
            squared_norms=jnp.square(embeddings).sum(axis=1),
            labels_per_halving=labels_per_halving,
        )

    def compute_disagreement(self) -> jax.Array:
        return 2 * self.positive_fractions * (1 - self.positive_fractions)

    def compute_gains(self, horizon: jax.Array) -> jax.Array:
        return self.compute_cell_gains(jnp.ones(len(self.squared_norms)), horizon)

    def compute_cell_gains(self, membership: jax.Array, horizon: jax.Array) -> jax.Array:
        """Return the gains, `[shortlist]`, in the cell of the leading members marked 1.

        A gain is the decrease of the log error at the horizon. With `h = labels_per_halving`,

            gain = w * -log(1 - explained_variance) / 2 + (1 - w) * entropy(label) / h,

        where `w = exp(-2 * (horizon - 1) / h)`. So the last label reduces the cell's variance, and
        early labels reduce its volume, since later ones will cut its long axes anyway.
        """
        count = len(membership)
        weights = membership / jnp.maximum(membership.sum(), 1)
        terms = weights[:, None] * jnp.insert(self.embeddings[:count], 0, 1, axis=1)
        center = terms[:, 1:].sum(axis=0)
        variance = dot(self.squared_norms[:count], weights) - jnp.square(center).sum()

        moments = dot(self.answers[:, :count], terms)
        covariances = moments[:, 1:] - moments[:, :1] * center[None]
        p = jnp.clip(moments[:, 0], 1e-6, 1 - 1e-6)  # the probability of the label +1
        explained = jnp.square(covariances).sum(axis=1) / (p * (1 - p))
        explained /= jnp.maximum(variance, 1e-30)
        variance_gains = -jnp.log1p(-jnp.minimum(explained, 0.999)) / 2
        volume_gains = (entr(p) + entr(1 - p)) / self.labels_per_halving
        weight = jnp.exp(-2 * jnp.maximum(horizon - 1, 0) / self.labels_per_halving)
        return jnp.where(self.is_allowed, weight * variance_gains + (1 - weight) * volume_gains, -1)


class LookaheadProposer(NamedTuple):
    """Proposes the candidate with the highest gain among the members that agree with the path."""

    model: LinearLookahead
    root_gains: jax.Array  # [shortlist], from all the members
    horizon: jax.Array  # [], at the root
    prior_visits: int = LOOKAHEAD_CONFIG.prior_visits

    def rate_candidates(
        self, arm: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        model, is_step = self.model, positions >= 0
        rows = jnp.argmax(positions[:, None] == model.shortlist[None], axis=1)
        votes = model.answers[rows, : LOOKAHEAD_CONFIG.tree_members]
        membership = (votes == answers[:, None]).all(axis=0, where=is_step[:, None])
        gains = model.compute_cell_gains(membership.astype(float), self.horizon - is_step.sum())
        return model.shortlist, jnp.where(is_step[0], gains, self.root_gains)


def _embed_members(members: jax.Array, probes: jax.Array) -> jax.Array:
    """Embed `members` so that a squared distance counts their disagreements on `probes`.

    With many probes, approximate that by the angle after whitening the probes' directions.
    """
    if len(probes) <= LOOKAHEAD_CONFIG.max_exact_probes:
        return (dot(members, probes.T) >= 0).astype(float)
    return normalize(dot(members, jnp.linalg.cholesky(_estimate_second_moment(normalize(probes)))))


def _estimate_second_moment(directions: jax.Array) -> jax.Array:
    """Return the Ledoit-Wolf estimate for unit vectors, shrunk towards `identity / dim`."""
    row_count, dim = directions.shape
    moment, target = dot(directions.T, directions) / row_count, jnp.eye(dim) / dim
    sampling_variance = (1 - jnp.square(moment).sum()) / row_count
    shrinkage = jnp.clip(sampling_variance / (jnp.square(moment - target).sum() + 1e-12), 1e-4, 1)
    return (1 - shrinkage) * moment + shrinkage * target


def _project_on_principal_axes(points: jax.Array) -> jax.Array:
    """Project centered `points` on their principal axes, estimated by one power iteration."""
    axis_count = LOOKAHEAD_CONFIG.max_axes
    if points.shape[1] <= axis_count:
        return points
    return dot(points, jnp.linalg.qr(dot(points.T, dot(points, points[:axis_count].T)))[0])
