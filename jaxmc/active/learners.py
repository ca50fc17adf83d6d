"""Reward learners: linear classifiers in pure JAX, cheap enough to fit once per tree walk."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxmc._math import dot, normalize
from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc._tracing import TracedFunction, as_default_key, has_user_code
from jaxmc._validation import as_count
from jaxmc.active.labelled import Labelled
from jaxmc.active.linear import Linear
from jaxmc.billiards import VersionSpace
from jaxmc.billiards.path_sampling import sample_along_path
from jaxmc.billiards.trajectory import draw_step_noise

Learner = Callable[[jax.Array, VersionSpace, jax.Array], jax.Array]
"""`learner(key, version_space, guess)` returns weights, `[dim]`.

`guess` is the Bayes point of the real labels. A learner never sees the surrogate that scores it.
"""

_MAX_REFLECTIONS = 64


def trace_learner(learner: Learner, family: Linear, labelled: Labelled) -> Learner:
    """Return `learner` as a pytree with its current data, for sets shaped like `labelled`."""
    if not has_user_code(learner):
        return learner
    body = jax.eval_shape(family.body, labelled.instances, labelled.labels)
    key = jax.ShapeDtypeStruct((), jax.random.key_dtype())
    guess = jax.ShapeDtypeStruct((body.dim,), jnp.result_type(float))
    return TracedFunction(functools.partial(learner), key, body, guess).take_snapshot()


def apply_learner(
    learner: Learner, key: jax.Array, body: VersionSpace, guess: jax.Array
) -> jax.Array:
    """Call `learner`, and validate the shape of its result."""
    weights = learner(as_default_key(key), body, guess)
    if jnp.shape(weights) != guess.shape:
        raise ValueError(f"learner must return shape {guess.shape}; got {jnp.shape(weights)}")
    return weights


@pytree_dataclass
class _BilliardLearner:
    legs: int = static_field(default=2)
    bounces: int = static_field(default=16)

    def __post_init__(self) -> None:
        as_count("legs", self.legs)
        as_count("bounces", self.bounces, minimum=2)

    def _run_billiard(
        self, key: jax.Array, body: VersionSpace, guess: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the last point and the mean point of trajectories that start near `guess`."""
        last_point, integrals = jax.lax.scan(
            lambda point, step_noise: sample_along_path(body, point, step_noise, self.bounces),
            _find_start_point(body, guess),
            draw_step_noise(key, body, self.legs),
        )
        return normalize(last_point[: body.dim]), normalize(integrals.sum(axis=0)[: body.dim])


@pytree_dataclass
class GibbsLearner(_BilliardLearner):
    """Return one draw from the version space, after `legs` trajectories of `bounces` bounces."""

    def __call__(self, key: jax.Array, body: VersionSpace, guess: jax.Array) -> jax.Array:
        return self._run_billiard(key, body, guess)[0]


@pytree_dataclass
class BayesPointLearner(_BilliardLearner):
    """Return the version space's mean along `legs` trajectories of `bounces` bounces."""

    legs: int = static_field(default=1)
    bounces: int = static_field(default=24)

    def __call__(self, key: jax.Array, body: VersionSpace, guess: jax.Array) -> jax.Array:
        return self._run_billiard(key, body, guess)[1]


@pytree_dataclass
class OptaxLearner:
    """Logistic regression on unit-length instances, by `steps` updates of an optax `optimizer`.

    It minimises `mean(softplus(-sharpness * label * (w @ x)))`, starting from `w = guess`.
    """

    optimizer: optax.GradientTransformation = static_field(default=optax.adam(0.1))
    steps: int = static_field(default=32)
    sharpness: float = static_field(default=10.0)

    def __post_init__(self) -> None:
        as_count("steps", self.steps)
        if not isinstance(self.optimizer, optax.GradientTransformation):
            raise TypeError(
                "optimizer must be an optax.GradientTransformation, such as optax.adam(0.1); "
                f"got {self.optimizer!r}"
            )

    def __call__(self, key: jax.Array, body: VersionSpace, guess: jax.Array) -> jax.Array:
        optimizer = optax.with_extra_args_support(self.optimizer)
        row_weights = body.is_wall / jnp.maximum(body.is_wall.sum(), 1)

        def compute_loss(weights: jax.Array) -> jax.Array:
            return dot(row_weights, jax.nn.softplus(-self.sharpness * dot(body.normals, weights)))

        def run_step(_: int, state: tuple[Any, optax.OptState]) -> tuple[Any, optax.OptState]:
            weights, optimizer_state = state
            value, grad = jax.value_and_grad(compute_loss)(weights)
            # Line searches, as in L-BFGS, need the keywords; other optimizers ignore them.
            updates, optimizer_state = optimizer.update(
                grad, optimizer_state, weights, value=value, grad=grad, value_fn=compute_loss
            )
            return optax.apply_updates(weights, updates), optimizer_state

        initial = guess, optimizer.init(guess)
        return normalize(jax.lax.fori_loop(0, self.steps, run_step, initial)[0])


def _find_start_point(body: VersionSpace, guess: jax.Array) -> jax.Array:
    """Return a point of `body` near `guess`, `[body.size]`."""
    point = _reflect_into_body(body, jnp.pad(guess, (0, body.size - body.dim)))
    if body.noise_coefficients is None:
        return point
    # Reflections converge for a few labels, but drift among many noisy ones. So start from
    # whichever of `point` and `guess` needs less noise to explain the labels.
    options = jax.vmap(body.with_noise)(jnp.stack([point[: body.dim], guess]))
    return normalize(options[jnp.argmin(jnp.square(options[:, body.dim :]).sum(axis=1))])


def _reflect_into_body(body: VersionSpace, point: jax.Array) -> jax.Array:
    """Reflect `point` in its most violated wall, until none is violated.

    Each reflection reduces its distance to every point of `body`. If a wall is still violated after
    `_MAX_REFLECTIONS`, a ray can only cross it inwards, so the billiard completes the approach.
    """

    def should_continue(state: tuple[jax.Array, jax.Array, int]) -> jax.Array:
        _, margins, reflection_count = state
        return (margins < 0).any() & (reflection_count < _MAX_REFLECTIONS)

    def reflect_once(state: tuple[jax.Array, jax.Array, int]) -> tuple[jax.Array, jax.Array, int]:
        point, margins, reflection_count = state
        wall = jnp.argmin(margins)
        point -= 2 * margins[wall] * body.normal(wall)
        return point, body.margins(point), reflection_count + 1

    return jax.lax.while_loop(should_continue, reflect_once, (point, body.margins(point), 0))[0]
