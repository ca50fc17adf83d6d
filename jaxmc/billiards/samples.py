"""A sampler's result, and its diagnostics: effective sample size and R-hat (Vehtari et al. 2021).

A bounded body has finite moments, so the diagnostics need no rank normalization.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc._math import normalize

MAX_RESULT_SIZE = 2**31  # elements in the `points` of one call


class Samples(NamedTuple):
    """Draws from a body. `points` is NaN unless `status` is `Status.OK` or `Status.NOT_MIXED`.

    Attributes:
        points: `[rays, draws, dim]` from `billiard`, or `[draws, dim]` from `rejection`. In a
            version space they have unit length.
        norms: The length of each of `weights`; 1 outside version spaces.
        rejected: The fraction of trajectories or proposals that were rejected.
        status: A `Status`.
        bounces: The number of bounces in each trajectory of `billiard`, `[rays, draws]`.
    """

    points: jax.Array
    norms: jax.Array
    rejected: jax.Array
    status: jax.Array
    bounces: jax.Array | None = None

    @property
    def weights(self) -> jax.Array:
        """`points * norms`: posterior draws of `w` under a standard normal prior."""
        return self.points * self.norms[..., None]

    @property
    def mean_direction(self) -> jax.Array:
        """The Bayes point, `[dim]`, or after a `vmap` that of each body."""
        return normalize(
            self.points.mean(axis=tuple(range(self.status.ndim, self.points.ndim - 1)))
        )

    @property
    def ess(self) -> jax.Array:
        """The effective sample size of each coordinate's mean, `[dim]`."""
        return _compute_ess(self._chains)

    @property
    def r_hat(self) -> jax.Array:
        """The greater of each coordinate's split and folded R-hat, `[dim]`. Near 1 if mixed."""
        return _compute_r_hat(self._chains)

    def to_arviz(self) -> Any:
        """Return an xarray `Dataset` with the draws as `x`, which ArviZ accepts as a posterior."""
        import xarray

        if self.status.ndim:
            raise ValueError(
                f"to_arviz needs the samples of one body; got a batch of shape {self.status.shape}."
                " Select one with jax.tree.map(lambda a: a[i], samples)."
            )
        points, axes = np.asarray(self._chains), ("chain", "draw", "coordinate")
        return xarray.Dataset(
            {"x": (axes, points)}, dict(zip(axes, map(range, points.shape), strict=True))
        )

    def first(self, count: int) -> "Samples":
        """Return the first `count` entries on the leading axis."""
        bounces = None if self.bounces is None else self.bounces[:count]
        return self._replace(points=self.points[:count], norms=self.norms[:count], bounces=bounces)

    @property
    def _chains(self) -> jax.Array:
        has_ray_axis = self.points.ndim - self.status.ndim == 3
        return self.points if has_ray_axis else self.points[..., None, :, :]


def compute_rounding_tolerance(values: jax.Array) -> jax.Array:
    """Return the variation around `values` below which a coordinate counts as constant."""
    return 8 * jnp.finfo(values.dtype).eps * jnp.abs(values)


def _map_over_coordinates(statistic: Callable[[jax.Array], jax.Array]) -> Callable[..., jax.Array]:
    """Extend `statistic` from `[chains, draws]` to `[..., chains, draws, dim]`.

    It receives each coordinate scaled to [-1, 1], with each chain split in two.
    """

    def apply_to_coordinate(chains: jax.Array) -> jax.Array:
        half = chains.shape[1] // 2
        halves = jnp.vstack([chains[:, :half], chains[:, -half:]]) - chains[0, 0]
        scale = jnp.abs(halves).max()
        is_constant = scale <= compute_rounding_tolerance(chains[0, 0])
        return statistic(jnp.where(is_constant, 0, halves / scale))

    @jax.jit
    @functools.wraps(statistic)
    def apply_to_points(points: jax.Array) -> jax.Array:
        *batch_shape, chain_count, draw_count, dim = points.shape
        if draw_count < 4:
            raise ValueError(f"ESS and R-hat need at least 4 draws per ray; got {draw_count}.")
        coordinates = jnp.moveaxis(points, -1, -3).reshape(-1, chain_count, draw_count)
        return jax.lax.map(apply_to_coordinate, coordinates).reshape(*batch_shape, dim)

    return apply_to_points


@_map_over_coordinates
def _compute_ess(chains: jax.Array) -> jax.Array:
    """Sum autocorrelations by Geyer's initial monotone sequence estimator."""
    draw_count, (within, pooled) = chains.shape[1], _compute_variances(chains)
    spectra = jnp.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * draw_count)
    covariances = jnp.fft.irfft(jnp.mean(jnp.abs(spectra) ** 2, axis=0))[:draw_count] / draw_count
    correlations = (1 - (within - covariances) / pooled).at[0].set(1)
    pair_sums = correlations[: draw_count // 2 * 2].reshape(-1, 2).sum(axis=1)
    autocorrelation_time = 2 * jnp.maximum(jax.lax.cummin(pair_sums), 0).sum() - 1
    autocorrelation_time = jnp.maximum(autocorrelation_time, 1 / jnp.log10(float(chains.size)))
    return chains.size / jnp.where(pooled == 0, 1, autocorrelation_time)


@_map_over_coordinates
def _compute_r_hat(chains: jax.Array) -> jax.Array:
    """Return the greater R-hat of the draws and of their absolute deviations from the mean."""
    variances = _compute_variances(chains), _compute_variances(jnp.abs(chains - chains.mean()))
    ratios = [jnp.where(pooled == 0, 1, pooled / within) for within, pooled in variances]
    return jnp.sqrt(jnp.maximum(*ratios))


def _compute_variances(chains: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the within-chain variance and the pooled variance."""
    draw_count, within = chains.shape[1], chains.var(axis=1, ddof=1).mean()
    return within, within * (draw_count - 1) / draw_count + chains.mean(axis=1).var(ddof=1)
