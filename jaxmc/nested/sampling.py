"""Samplers of actions from logits: categorical, inverse CDF, or the problem's own `draw`."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc._math import take_in_bounds
from jaxmc.nested.logits import MoveWeights, make_exp_logits_function, make_logits_function
from jaxmc.nested.problem import NO_MOVE, Problem


class ActionSampler(NamedTuple):
    """A sampler in three stages, so that the first two run once for many steps."""

    make_weights: Callable[[Problem, jax.Array], MoveWeights]  # logits or their exponentials
    draw_noise: Callable[
        [jax.Array, int, int], jax.Array
    ]  # (key, steps, decisions) -> [steps, ...]
    select_actions: Callable[[jax.Array, jax.Array], jax.Array]  # (noise, weights) -> actions or -1


def draw_categorical(key: jax.Array, logits: jax.Array) -> jax.Array:
    """Draw `[decisions]` actions with probabilities `softmax(logits)`, `[decisions, actions]`."""
    return jax.lax.platform_dependent(
        key, logits, cpu=_draw_categorical_unfused, default=jax.random.categorical
    )


def _draw_categorical_unfused(key: jax.Array, logits: jax.Array) -> jax.Array:
    """`jax.random.categorical`, draw for draw. XLA's CPU back end fuses its noise into a scalar
    argmax, and the barrier lets the noise be vectorized."""
    noise = jax.random.gumbel(key, logits.shape, logits.dtype)
    return jax.lax.optimization_barrier(noise + logits).argmax(axis=-1)


def get_samplers(problem: Problem) -> tuple[ActionSampler, ActionSampler | None]:
    """Return the sampler for `problem.draw`, and any faster one that fails on extreme logits."""
    draw = getattr(problem, "draw", "categorical")
    if callable(draw):
        return _make_keyed_sampler(draw), None
    if draw == "categorical":
        return _make_keyed_sampler(draw_categorical), None
    if draw == "inverse_cdf":
        return (
            ActionSampler(make_logits_function, _draw_uniforms, _invert_cdf_of_logits),
            ActionSampler(make_exp_logits_function, _draw_uniforms, _invert_cdf),
        )
    raise ValueError(
        f'problem.draw must be "categorical", "inverse_cdf" or a method; got {draw!r}.'
    )


def can_draw(logits: jax.Array) -> jax.Array:
    """Return whether every decision has a legal action, and no logit is NaN or plus infinity."""
    return jnp.all(logits < jnp.inf) & jnp.all(jnp.any(logits > -jnp.inf, axis=1))


def _make_keyed_sampler(draw: Callable[[jax.Array, jax.Array], jax.Array]) -> ActionSampler:
    def select_actions(key: jax.Array, logits: jax.Array) -> jax.Array:
        actions = jnp.asarray(draw(key, logits), jnp.int32)
        if actions.shape != logits.shape[:1]:
            raise ValueError(
                f"problem.draw must return one action per decision, shape {logits.shape[:1]}; "
                f"got {actions.shape}."
            )
        return jnp.where(can_draw(logits), actions, NO_MOVE)

    return ActionSampler(
        make_logits_function, lambda key, steps, _: jax.random.split(key, steps), select_actions
    )


def _draw_uniforms(key: jax.Array, step_count: int, decision_count: int) -> jax.Array:
    return jax.random.uniform(key, (step_count, decision_count))


def _invert_cdf_of_logits(uniforms: jax.Array, logits: jax.Array) -> jax.Array:
    return _invert_cdf(uniforms, jnp.exp(logits - logits.max(axis=1, keepdims=True)))


def _invert_cdf(uniforms: jax.Array, weights: jax.Array) -> jax.Array:
    weights = jax.lax.optimization_barrier(weights)  # else XLA recomputes them for each slice
    if len(weights) == 1:  # XLA emits fewer loops without the axis
        action, _, total = (array[None] for array in _search_cdf(uniforms[0], weights[0]))
    else:
        action, _, total = jax.vmap(_search_cdf)(uniforms, weights)
    # In this range no float32 weight has overflowed, and none that a uniform resolves is zero.
    return jnp.where((total > 1e-30) & (total < 1e37), action, NO_MOVE)


def _search_cdf(
    uniform: jax.Array, weights: jax.Array, vector_width: int = 16, max_slices: int = 4
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the index whose interval holds `uniform * total`, the offset in it, and the total.

    `jnp.cumsum` would cost five times the rest of a playout on a CPU. Instead, slices of `weights`
    are summed as vectors. One search finds an index in that sum, and another the slice.
    """
    if len(weights) <= vector_width:
        total = functools.reduce(operator.add, list(weights))
        return *_search_linearly(uniform * total, list(weights)), total
    width = vector_width * -(-len(weights) // (vector_width * max_slices))
    weights = jnp.pad(weights, (0, -len(weights) % width))
    starts = range(0, len(weights), width)
    sums = functools.reduce(operator.add, [weights[start : start + width] for start in starts])
    column_index, offset, total = _search_cdf(uniform, sums)
    column = [take_in_bounds(weights, start + column_index) for start in starts]
    slice_index, offset = _search_linearly(offset, column)
    return slice_index * width + column_index, offset, total


def _search_linearly(value: jax.Array, weights: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Return the first index whose cumulative weight exceeds `value`, and the offset in it."""
    ends = list(itertools.accumulate(weights))
    # Rounding must not move `value` past the last nonzero weight.
    value = jnp.minimum(value, ends[-1] * (1 - jnp.finfo(ends[-1].dtype).eps))
    index, start = jnp.int32(0), jnp.zeros_like(value)
    for end in ends[:-1]:
        index, start = index + (end <= value), jnp.where(end <= value, end, start)
    return index, value - start
