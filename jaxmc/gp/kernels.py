"""The built-in covariance: intercept, linear, quadratic, RBF and diffusion components.

Every component is centered on the unlabelled rows, so a label is also evidence for another class
far from it. The linear, quadratic and RBF components weight each column by its relevance.
"""

from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from jaxmc._math import dot, normalize
from jaxmc.gp.config import KERNEL_CONFIG


class Hyperparameters(NamedTuple):
    """What the labels select. The first six are variances."""

    intercept: jax.Array  # []
    linear: jax.Array  # []
    quadratic: jax.Array  # []
    rbf: jax.Array  # []
    diffusion: jax.Array  # []
    noise: jax.Array  # []
    gamma: jax.Array  # [], of `exp(-gamma * squared_distance)`
    isolation_factor: jax.Array  # [], multiplies the penalty of an isolated column
    relevances: jax.Array  # [dim], each column's weight in a squared distance, up to a factor


class Covariance(Protocol):
    """A prior covariance of the scores, with a variance near 1. It must be a pytree."""

    def embed_rows(self, instances: jax.Array) -> Any:
        """Return what the other methods need of the rows: a pytree with the rows first."""

    def compute_gram(self, parameters: Hyperparameters, a: Any, b: Any) -> jax.Array:
        """Return the covariances between two sets of embedded rows, `[a, b]`."""

    def compute_diagonal(self, parameters: Hyperparameters, rows: Any) -> jax.Array:
        """Return the variance of each embedded row, `[rows]`."""


class _ColumnTransform(NamedTuple):
    """Centers the columns and scales them by one factor, before and after an optional arcsinh."""

    centers: jax.Array  # [2, dim]
    scales: jax.Array  # [2]
    is_compressed: jax.Array  # []

    @classmethod
    def from_rows(cls, rows: jax.Array, weights: jax.Array, is_compressed: jax.Array) -> Self:
        column_count = (rows != rows[:1]).any(axis=0).sum()

        def compute_moments(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
            center = dot(weights, rows)
            variance = dot(weights, jnp.square(rows - center[None])).sum() / column_count
            return center, jnp.where(column_count > 0, jnp.sqrt(variance), 1)

        center, scale = compute_moments(rows)
        scaled = (rows - center[None]) / scale
        last_center, last_scale = compute_moments(_compress_tails(scaled, is_compressed))
        return cls(jnp.stack([center, last_center]), jnp.stack([scale, last_scale]), is_compressed)

    def __call__(self, rows: jax.Array) -> jax.Array:
        scaled = (rows - self.centers[:1]) / self.scales[0]
        return (_compress_tails(scaled, self.is_compressed) - self.centers[1:]) / self.scales[1]


class _DiffusionMap(NamedTuple):
    """Embeds rows close together if short random walks between near neighbors connect them."""

    column_scales: jax.Array  # [dim]
    landmarks: jax.Array  # [landmarks, dim], scaled
    is_landmark: jax.Array  # [landmarks], False for padding
    mean_affinities: jax.Array  # [landmarks]
    basis: jax.Array  # [landmarks, diffusion dim]

    @classmethod
    def from_rows(cls, rows: jax.Array, weights: jax.Array, column_scales: jax.Array) -> Self:
        rows, count = rows * column_scales[None], KERNEL_CONFIG.landmark_count
        landmarks, is_landmark = rows[:count], weights[:count] > 0
        affinities = _compute_affinities(rows, landmarks, is_landmark)
        means = dot(weights, affinities)
        scales = jnp.where(means > 0, jax.lax.rsqrt(means), 0)
        centered = jnp.sqrt(weights)[:, None] * (affinities - means[None]) * scales[None]
        eigenvalues, eigenvectors = jnp.linalg.eigh(dot(centered.T, centered))
        basis = scales[:, None] * eigenvectors * eigenvalues[None] ** 2
        basis = basis[:, -KERNEL_CONFIG.diffusion_dim :]
        return cls(column_scales, landmarks, is_landmark, means, basis)

    def __call__(self, rows: jax.Array) -> jax.Array:
        scaled = rows * self.column_scales[None]
        affinities = _compute_affinities(scaled, self.landmarks, self.is_landmark)
        return normalize(dot(affinities - self.mean_affinities[None], self.basis))


class _EmbeddedRows(NamedTuple):
    columns: jax.Array  # [rows, dim], transformed
    diffusion: jax.Array  # [rows, diffusion dim], of unit norm


class BuiltinCovariance(NamedTuple):
    """The `Covariance` of the named kernels. docs/labelling.md has its equations."""

    transform: _ColumnTransform
    variances: jax.Array  # [dim], of the transformed columns
    square_scale: jax.Array  # [], the standard deviation of their squares
    log_priors: jax.Array  # [dim], of the relevances; negative for an isolated column
    centering_rows: jax.Array  # [centering rows, dim], transformed
    diffusion_map: _DiffusionMap | None

    def embed_rows(self, instances: jax.Array) -> _EmbeddedRows:
        columns = self.transform(instances)
        diffusion = columns[:, :0] if self.diffusion_map is None else self.diffusion_map(columns)
        return _EmbeddedRows(columns, diffusion)

    def compute_column_weights(self, parameters: Hyperparameters) -> jax.Array:
        """Return the columns' weights, `[dim]`, under which rows have a mean squared norm of 1."""
        weights = parameters.relevances * jnp.exp(parameters.isolation_factor * self.log_priors)
        total = dot(weights, self.variances)
        return weights / jnp.where(total > 0, total, 1)

    def compute_gram(
        self, parameters: Hyperparameters, a: _EmbeddedRows, b: _EmbeddedRows
    ) -> jax.Array:
        weights = self.compute_column_weights(parameters)
        a_norms, a_squares, a_densities, mean = self._summarize_rows(parameters, a.columns)
        b_norms, b_squares, b_densities, _ = self._summarize_rows(parameters, b.columns)
        products = dot(a.columns, (b.columns * weights[None]).T)
        distances = jnp.maximum(a_norms[:, None] + b_norms[None] - 2 * products, 0)
        rbf = jnp.exp(-parameters.gamma * distances) - a_densities[:, None] - b_densities[None]
        return (
            parameters.intercept
            + parameters.linear * products
            + parameters.quadratic * dot(a_squares, (b_squares * weights[None]).T)
            + parameters.rbf * (rbf + mean) / jnp.maximum(1 - mean, 0.01)
            + parameters.diffusion * dot(a.diffusion, b.diffusion.T)
        )

    def compute_diagonal(self, parameters: Hyperparameters, rows: _EmbeddedRows) -> jax.Array:
        norms, squares, densities, mean = self._summarize_rows(parameters, rows.columns)
        return (
            parameters.intercept
            + parameters.linear * norms
            + parameters.quadratic * dot(squares**2, self.compute_column_weights(parameters))
            + parameters.rbf * (1 - 2 * densities + mean) / jnp.maximum(1 - mean, 0.01)
            + parameters.diffusion * jnp.square(rows.diffusion).sum(axis=1)
        )

    def _summarize_rows(
        self, parameters: Hyperparameters, columns: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        """Return squared norms, centered squares, mean RBFs with the centering rows, and theirs."""
        weights, count = self.compute_column_weights(parameters), len(self.centering_rows)
        rows = jnp.vstack([self.centering_rows, columns])
        norms = dot(rows**2, weights)
        products = dot(rows, (self.centering_rows * weights[None]).T)
        distances = jnp.maximum(norms[:, None] + norms[None, :count] - 2 * products, 0)
        densities = jnp.exp(-parameters.gamma * distances).mean(axis=1)
        squares = (columns**2 - self.variances[None]) / self.square_scale
        return norms[count:], squares, densities[count:], densities[:count].mean()


@jax.jit(static_argnames="has_diffusion")
def fit_builtin_covariance(
    sample: jax.Array, row_mask: jax.Array, is_compressed: jax.Array, has_diffusion: bool
) -> BuiltinCovariance:
    """The rows of `sample` are in random order, and repeat where `row_mask` is False."""
    config, weights = KERNEL_CONFIG, row_mask / row_mask.sum()
    transform = _ColumnTransform.from_rows(sample, weights, is_compressed)
    is_varying = (sample != sample[:1]).any(axis=0)
    rows = jnp.where(is_varying[None], transform(sample), 0)
    variances = dot(weights, rows**2)
    square_variance = dot(weights, jnp.square(rows**2 - variances[None])).sum() / variances.sum()
    log_priors = _compute_log_priors(rows, row_mask)
    scales = jnp.exp(log_priors / 2) / rows.shape[1] ** 0.5
    return BuiltinCovariance(
        transform=transform,
        variances=variances,
        square_scale=jnp.sqrt(jnp.where(square_variance > 1, square_variance, 1)),
        log_priors=log_priors,
        centering_rows=rows[: config.centering_count],
        diffusion_map=_DiffusionMap.from_rows(rows, weights, scales) if has_diffusion else None,
    )


def _compute_log_priors(rows: jax.Array, row_mask: jax.Array) -> jax.Array:
    """Return a penalty for each column that is correlated with no other, if there are many such.

    For an independent column, the squared correlations with `dim - 1` others on `count` rows sum
    to about `(dim - 1) / count`. The Gram matrix of the rows gives that sum in O(count**2 * dim).
    """
    config = KERNEL_CONFIG
    rows, is_row = rows[: config.landmark_count], row_mask[: config.landmark_count, None]
    centered = jnp.where(is_row, rows - rows.mean(axis=0, keepdims=True, where=is_row), 0)
    units, count = normalize(centered.T).T, is_row.sum()
    gram, is_varying = dot(units, units.T), jnp.square(centered).sum(axis=0) > 1e-6
    excess = jnp.sum(units * dot(gram, units), axis=0) - 1 - (is_varying.sum() - 1) / count
    z_scores = excess * count * jax.lax.rsqrt(2 * jnp.square(gram).sum() + 1e-6)
    isolation = jax.nn.sigmoid(2 * (config.isolation_z_score - z_scores))
    return -isolation * jnp.log1p(isolation.sum(where=is_varying) / config.isolated_column_weight)


def _compress_tails(scaled: jax.Array, is_compressed: jax.Array) -> jax.Array:
    """Compress values beyond a standard deviation, so that no outlier dominates a distance."""
    return jnp.where(is_compressed, jnp.arcsinh(scaled), scaled)


def _compute_affinities(rows: jax.Array, landmarks: jax.Array, is_landmark: jax.Array) -> jax.Array:
    """Return each row's transition probabilities to the landmarks, with a local bandwidth."""
    # A row's own squared norm would cancel.
    distances = jnp.square(landmarks).sum(axis=1)[None] - 2 * dot(rows, landmarks.T)
    max_distances = distances.max(axis=1, keepdims=True, where=is_landmark[None], initial=-jnp.inf)
    distances = jnp.where(is_landmark[None], distances, max_distances)
    nearest = -jax.lax.top_k(-distances, KERNEL_CONFIG.neighbor_count + 1)[0]
    # A landmark is its own nearest neighbor, so the bandwidth starts at the second.
    second, last = nearest[:, 1:2], nearest[:, -1:]
    weights = jnp.exp(-2 * jnp.maximum(distances - second, 0) / (last - second + 1e-6))
    weights = jnp.where(is_landmark[None], weights, 0)
    return weights / weights.sum(axis=1, keepdims=True)
