"""The paper's hypothesis family: two classes separated by a hyperplane through the origin."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc._math import dot, normalize
from jaxmc._pytree import init_fields, pytree_dataclass, static_field
from jaxmc._validation import as_floats, as_non_negative, may_be_positive
from jaxmc.active.families import Candidates
from jaxmc.active.labelled import Labelled
from jaxmc.active.linear_lookahead import LinearLookahead
from jaxmc.billiards import Samples, VersionSpace
from jaxmc.billiards.sampler import sample_without_rounding


@pytree_dataclass
class Linear:
    """Hyperplanes through the origin: a label is the sign of `w @ x + noise * e`.

    `w` and each `e` are standard normal. For an intercept, give the instances a column of ones.
    In the methods, `hypothesis` is a `w`, `[dim]`, and `instances` is `[rows, dim]` or `[dim]`.
    """

    noise: ArrayLike = 0.0  # []
    has_noise: bool = static_field(init=False, repr=False)  # False only for a concrete noise of 0

    classes = (-1, 1)

    def __post_init__(self) -> None:
        init_fields(self, has_noise=may_be_positive(as_non_negative("noise", self.noise)))

    def body(self, instances: jax.Array, labels: jax.Array) -> VersionSpace:
        """Return the version space of `instances` and `labels`, where 0 means unlabelled."""
        noise = self.noise if self.has_noise else 0.0
        return VersionSpace(instances, labels, noise, mask=labels != 0)

    def status(self, labelled: Labelled) -> jax.Array:
        return self.body(labelled.instances, labelled.labels).status

    def posterior(self, key: jax.Array, labelled: Labelled, draws: int) -> "LinearPosterior":
        ray_count = 256 if draws > 4096 else 64
        body = self.body(labelled.instances, labelled.labels)
        samples = sample_without_rounding(key, body, ray_count, -(-draws // ray_count))
        # Interleave the rays, so that consecutive draws are independent.
        points, norms = samples.points.swapaxes(0, 1).reshape(-1, body.dim), samples.norms.T.ravel()
        return LinearPosterior(self, samples._replace(points=points, norms=norms).first(draws))

    def predict(self, hypothesis: jax.Array, instances: jax.Array) -> jax.Array:
        """Return the noise-free labels, `sign(instances @ hypothesis)`, with +1 for a tie."""
        return _to_signs(dot(instances, hypothesis))

    def label(self, key: jax.Array, hypothesis: jax.Array, instances: jax.Array) -> jax.Array:
        """Sample the noisy labels, `sign(instances @ hypothesis + noise * e)`."""
        scores = dot(instances, hypothesis)
        if self.has_noise:
            scores += self.noise * jax.random.normal(key, scores.shape)
        return _to_signs(scores)

    def isotropic_error(self, hypothesis: jax.Array, target: jax.Array) -> jax.Array:
        """Return `angle(hypothesis, target) / pi`, their disagreement on uniform directions."""
        # The arccosine of a float32 product is 0 for any angle below 3e-4.
        a, b = normalize(hypothesis), normalize(target)
        return 2 * jnp.arctan2(jnp.linalg.norm(a - b), jnp.linalg.norm(a + b)) / jnp.pi


class LinearPosterior(NamedTuple):
    """The `Posterior` of `Linear`, represented by draws from the version space."""

    family: Linear
    samples: Samples  # [draws, dim]

    @property
    def status(self) -> jax.Array:
        return self.samples.status

    def predict(self, instances: jax.Array) -> jax.Array:
        return self.family.predict(self.samples.mean_direction, instances)

    def compute_margins(self, instances: jax.Array) -> jax.Array:
        return jnp.abs(dot(instances, self.samples.mean_direction))

    def build_lookahead(
        self, key: jax.Array, candidates: Candidates, member_count: int, isotropic: bool
    ) -> LinearLookahead:
        members = self.samples.first(member_count).weights
        noise = self.family.noise if self.family.has_noise else None
        return LinearLookahead.from_members(key, members, noise, candidates, isotropic)


@pytree_dataclass
class Halfspace:
    """A `truth` for `simulate` that labels `x` with `sign(weights @ x)`. `weights` is `[dim]`.

    In an isotropic space, the error against it is computed exactly, as an angle.
    """

    weights: jax.Array  # [dim]

    def __init__(self, weights: Any) -> None:
        init_fields(self, weights=as_floats("weights", weights))

    def __call__(self, instances: jax.Array) -> jax.Array:
        is_valid = jnp.isfinite(self.weights).all() & self.weights.any()
        return jnp.where(is_valid, _to_signs(dot(instances, self.weights)), jnp.nan)


def _to_signs(scores: jax.Array) -> jax.Array:
    return jnp.where(scores >= 0, 1, -1).astype(scores.dtype)
