"""The logits that a policy gives to the moves of a state: `policy[code] + bias`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmc.nested.problem import PolicyRow, Problem, get_code_bias, get_moves

# (state, allowed=True) -> [decisions, actions]. `allowed` is a further mask on the legal moves.
type MoveWeights = Callable[..., jax.Array]


def make_logits_function(problem: Problem, policy: jax.Array) -> MoveWeights:
    """Return the function that gives a state's logits, with minus infinity for illegal moves."""
    table = policy + get_code_bias(problem)

    def get_logits(state: Any, allowed: jax.Array | bool = True) -> jax.Array:
        codes, legal, bias = get_moves(problem, state)
        return jnp.where(
            jnp.logical_and(legal, allowed), _gather_codes(table, codes) + bias, -jnp.inf
        )

    return get_logits


def make_exp_logits_function(problem: Problem, policy: jax.Array) -> MoveWeights:
    """The same for `exp(logits)`, computed once per code unless moves have their own biases."""
    get_logits = make_logits_function(problem, policy)
    table = jnp.exp(policy + get_code_bias(problem))

    def get_exp_logits(state: Any, allowed: jax.Array | bool = True) -> jax.Array:
        codes, legal, bias = get_moves(problem, state)
        if jnp.ndim(bias):
            return jnp.exp(get_logits(state, allowed))
        return jnp.where(
            jnp.logical_and(legal, allowed), _gather_codes(table, codes) * jnp.exp(bias), 0.0
        )

    return get_exp_logits


def index_policy(policy: jax.Array, codes: Any) -> tuple[jax.Array, jax.Array]:
    """Return `(table, index)` such that `table[index]` holds the weights of `codes`."""
    if isinstance(codes, PolicyRow):
        return policy.reshape(-1, codes.actions), jnp.asarray(codes.index)
    return policy, codes


def _gather_codes(policy: jax.Array, codes: Any) -> jax.Array:
    table, index = index_policy(policy, codes)
    shape = index.shape + table.shape[1:]
    if table.ndim == 2:  # XLA vectorizes the copy of groups of 8, but not of a whole row
        table = table.reshape(len(table), -1, math.gcd(table.shape[1], 8))
    # Plain indexing would clamp an out-of-range code, and so search a different problem.
    weights = table.at[index].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
    return weights.reshape(shape)
