"""Rounding: the change of coordinates that makes a body nearly isotropic for the rays."""

import math
from typing import ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from jaxmc._math import dot
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.trajectory import Ray, RayGeometry


class InitialPoint(NamedTuple):
    """The point from which every ray starts the warm-up."""

    point: jax.Array  # [size]
    width: jax.Array  # an initial estimate of the standard deviation along an axis
    status: jax.Array


class PreconditionedBody(RayGeometry, Protocol):
    """A body in internal coordinates, which the warm-up adapts."""

    # True if no check before the warm-up can prove the body bounded.
    may_be_unbounded: ClassVar[bool]

    @property
    def preconditioned_size(self) -> int:
        """The number of leading coordinates that `precondition` changes."""

    @property
    def ray_size(self) -> int:
        """The approximate number of array elements that one bounce reads."""

    def find_initial_point(self) -> InitialPoint:
        """Return an interior point in internal coordinates, or a failure status."""

    def compute_trajectory_length(self, width: jax.Array) -> jax.Array:
        """Return a length that crosses a body whose standard deviation is `width`."""

    def compute_log_density(self, points: jax.Array) -> jax.Array:
        """Return the unnormalized target log density of `[count, size]` internal `points`."""

    def precondition(
        self, samples: jax.Array, points: jax.Array
    ) -> tuple[Self, jax.Array, jax.Array]:
        """Fit new coordinates, in which the `[count, size]` `samples` are more isotropic.

        Return the new body, `points` in its coordinates, and the largest relative stretch.
        """

    def to_user_coordinates(self, points: jax.Array) -> jax.Array:
        """Convert `[..., size]` internal `points` to the coordinates of the original body."""


class AffineCoordinates:
    """Motion along straight lines. An internal point `z` is the user's `origin + frame @ z`."""

    origin: jax.Array  # [dim]
    frame: jax.Array  # [dim, size]

    @property
    def size(self) -> int:
        return self.frame.shape[-1]

    @property
    def preconditioned_size(self) -> int:
        return self.size

    def advance(self, ray: Ray, distance: jax.Array) -> Ray:
        return ray._replace(position=ray.position + distance * ray.velocity)

    def compute_trajectory_length(self, width: jax.Array) -> jax.Array:
        return compute_crossing_length(width, self.size)

    def compute_log_density(self, points: jax.Array) -> jax.Array:
        return jnp.zeros(len(points))

    def to_user_coordinates(self, points: jax.Array) -> jax.Array:
        origins = jnp.broadcast_to(self.origin, (*points.shape[:-1], len(self.origin)))
        return origins + dot(points, self.frame.T)


class Whitening(NamedTuple):
    """The map `z -> mean + frame @ z` from an identity covariance to that of some samples."""

    mean: jax.Array  # [size]
    frame: jax.Array  # [size, size]
    inverse_frame: jax.Array  # [size, size]
    stretch: jax.Array  # the condition number of `frame`

    @classmethod
    def from_samples(cls, samples: jax.Array) -> "Whitening":
        """Fit to `[count, size]` `samples`, shrinking each width towards the median.

        Sampling error spreads the widths of n points in d dimensions by a factor of
        `1 +- sqrt(d / n)`, so differences within that range are removed.
        """
        mean = samples.mean(axis=0)
        widths, axes = compute_principal_axes(samples - mean[None])
        error = min(math.sqrt(len(mean) / (CONFIG.effective_sample_fraction * len(samples))), 0.7)
        widths = jnp.clip(jnp.median(widths), widths / (1 + error), widths / (1 - error))
        return cls(mean, axes.T * widths[None], axes / widths[:, None], widths.max() / widths.min())

    def whiten(self, points: jax.Array) -> jax.Array:
        return dot(points - self.mean[None], self.inverse_frame.T)


def compute_crossing_length(width: jax.Array, dim: int | jax.Array) -> jax.Array:
    """Return a length that crosses `width`, when each axis gets `1 / sqrt(dim)` of the speed."""
    return CONFIG.max_displacement * jnp.sqrt(dim) * width


def compute_principal_axes(offsets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the root mean square of `offsets` along each principal axis, and the axes as rows.

    It uses QR and SVD, because forming the covariance would lose the thin axes to rounding error.
    """
    triangular = jnp.linalg.qr(jnp.nan_to_num(offsets, posinf=0, neginf=0), mode="r")
    _, singular_values, axes = jnp.linalg.svd(triangular)
    return singular_values / math.sqrt(len(offsets)), axes


def estimate_major_width(points: jax.Array) -> jax.Array:
    """Estimate the standard deviation along the long axes, `sqrt(tr(C @ C) / tr(C))`.

    `C` is the covariance of the first 64 `points`. The numerator uses only products of different
    points, so few points in many dimensions do not inflate it as they would the largest eigenvalue.
    """
    offsets = points[:64] - points[:64].mean(axis=0, keepdims=True)
    scale = jnp.abs(offsets).max()  # fourth powers of a thin body's offsets would underflow
    gram = dot(offsets / scale, offsets.T / scale)
    off_diagonal_sum = jnp.sum(gram**2) - jnp.sum(jnp.diag(gram) ** 2)
    return scale * jnp.sqrt(off_diagonal_sum / (len(gram) - 1) / jnp.trace(gram))
