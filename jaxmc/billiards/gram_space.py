"""A multiclass version space, defined only by the Gram matrix of its instances."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc._math import dot, normalize
from jaxmc._pytree import pytree_dataclass
from jaxmc.billiards.config import CONFIG
from jaxmc.billiards.sampler import sample_without_rounding
from jaxmc.billiards.trajectory import (
    Ray,
    advance_on_sphere,
    draw_step_noise,
    find_wall_on_sphere,
    jitter_length,
    project_to_tangent,
    trace_rays,
)
from jaxmc.billiards.version_space import VersionSpace
from jaxmc.status import Status, get_first_failure


@pytree_dataclass
class GramSpace:
    """The scores under which each labelled row's class has the highest score.

    A point is one standard normal vector `u` per class, flattened, and that class scores the rows
    `factor @ u`. Adding one vector to every class changes no margin, so a point's classes sum to 0.
    A ray holds only its margins, so a bounce costs O(rows * classes) for any kernel.
    """

    factor: jax.Array  # [rows, rows], a square root of `gram`
    inverse_factor: jax.Array  # [rows, rows]
    gram: jax.Array  # [rows, rows], the covariance of the scores
    row_classes: jax.Array  # [rows]
    other_classes: jax.Array  # [classes - 1, rows], in cyclic order after the row's class
    is_wall: jax.Array  # [classes - 1, rows]

    @classmethod
    def from_factor(
        cls,
        factor: jax.Array,
        inverse_factor: jax.Array,
        row_classes: jax.Array,
        class_mask: jax.Array,
    ) -> "GramSpace":
        """`row_classes` is -1 for an unlabelled row. Only classes in `class_mask` give walls."""
        class_count = len(class_mask)
        is_labeled, row_classes = row_classes >= 0, jnp.maximum(row_classes, 0)
        other_classes = (row_classes[None] + jnp.arange(1, class_count)[:, None]) % class_count
        is_wall = is_labeled[None] & class_mask[other_classes]
        gram = dot(factor, factor.T)
        return cls(factor, inverse_factor, gram, row_classes, other_classes, is_wall)

    @property
    def class_count(self) -> int:
        return len(self.other_classes) + 1

    @property
    def size(self) -> int:
        return self.class_count * len(self.row_classes)

    def center_classes(self, vector: jax.Array) -> jax.Array:
        """Return the nearest vector whose classes sum to zero, `[size]`."""
        by_class = vector.reshape(self.class_count, -1)
        return (by_class - by_class.mean(axis=0, keepdims=True)).ravel()

    def compute_margins(self, point: jax.Array) -> jax.Array:
        """Return the score of each row's class minus each other score, `[classes - 1, rows]`."""
        scores = dot(point.reshape(self.class_count, -1), self.factor.T)
        label_scores = jnp.take_along_axis(scores, self.row_classes[None], axis=0)
        return label_scores - jnp.take_along_axis(scores, self.other_classes, axis=0)

    def contains(self, point: jax.Array) -> jax.Array:
        return ((self.compute_margins(point) >= 0) | ~self.is_wall).all()

    def create_ray(self, point: jax.Array, gaussian: jax.Array) -> Ray:
        margins = self.compute_margins(point)
        direction = project_to_tangent(point, self.center_classes(gaussian))
        return Ray(margins, self.compute_margins(direction))

    def get_point(self, ray: Ray) -> jax.Array:
        offsets = jnp.arange(self.class_count)[:, None] - self.row_classes[None]
        indices = offsets % self.class_count
        scores = -jnp.take_along_axis(jnp.pad(ray.position, ((1, 0), (0, 0))), indices, axis=0)
        return normalize(self.center_classes(dot(scores, self.inverse_factor.T)))

    def next_wall(self, ray: Ray, limit: ArrayLike) -> tuple[jax.Array, jax.Array]:
        rates = jnp.where(self.is_wall, ray.velocity, 0)
        return find_wall_on_sphere(ray.position.ravel(), rates.ravel())

    def advance(self, ray: Ray, distance: jax.Array) -> Ray:
        return advance_on_sphere(ray, distance)

    def reflect(self, ray: Ray, wall: jax.Array) -> Ray:
        other_index, row = jnp.divmod(wall, len(self.row_classes))

        def get_normal_signs(classes: jax.Array) -> jax.Array:
            """Return +1 for the class of the wall's row, -1 for its other class, and else 0."""
            is_row_class = classes == self.row_classes[row]
            is_other_class = classes == self.other_classes[other_index, row]
            return is_row_class.astype(float) - is_other_class.astype(float)

        row_changes = self.gram[row] * (ray.velocity[other_index, row] / self.gram[row, row])
        signs = get_normal_signs(self.row_classes[None]) - get_normal_signs(self.other_classes)
        return ray._replace(velocity=ray.velocity - row_changes[None] * signs)


def sample_noisy(
    key: jax.Array, body: GramSpace, rays: int, draws: int
) -> tuple[jax.Array, jax.Array]:
    """Return `[rays * draws, size]` standard normal points restricted to `body`, and a status.

    `body.gram` must have full rank. Any margins are then feasible, so the start needs no search.
    The labels constrain only some directions, so the length is that for the unconstrained sphere.
    """
    max_bounces = CONFIG.gram_max_bounces_per_row * len(body.row_classes)

    def take_step(points: jax.Array, key: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        noise = draw_step_noise(key, body, rays)
        lengths = jitter_length(CONFIG.max_arc_length, noise.uniforms[:, 0])
        points, is_rejected, _ = trace_rays(body, points, noise.gaussian, lengths, max_bounces)
        gaussians = jax.vmap(body.center_classes)(noise.gaussian)
        return points, (jnp.linalg.norm(gaussians, axis=1, keepdims=True) * points, is_rejected)

    margins = jnp.ones(body.other_classes.shape)
    start = jnp.tile(body.get_point(Ray(margins, margins)), (rays, 1))
    keys = jax.random.split(key, CONFIG.gram_warm_up_steps + draws)
    points, is_rejected = jax.lax.scan(take_step, start, keys)[1]
    status = get_first_failure((is_rejected.mean() > CONFIG.max_rejection_rate, Status.TOO_THIN))
    return points[CONFIG.gram_warm_up_steps :].reshape(-1, body.size), status


def sample_noise_free(
    key: jax.Array, body: GramSpace, rays: int, draws: int
) -> tuple[jax.Array, jax.Array]:
    """`sample_noisy` for a Gram matrix of any rank. It searches for a start, and may be `EMPTY`."""
    normals = jax.jacfwd(body.compute_margins)(jnp.zeros(body.size)).reshape(-1, body.size)
    space = VersionSpace(normals, jnp.ones(len(normals)), mask=body.is_wall.ravel())
    samples = sample_without_rounding(key, space, rays, draws)
    return jax.vmap(body.center_classes)(samples.weights.reshape(-1, body.size)), samples.status
