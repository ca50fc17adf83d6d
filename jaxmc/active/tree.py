"""The UCT tree, in preallocated arrays.

A *state* is a labelled set. Each of its *arms* (the paper's decision nodes) is a candidate to
query, with one child state per class. An arm's ID is that of the walk that created it, counted
from 1, and its children are the states `arm * classes + class_index`. The root is state 0, and
arm 0 means "no arm". The last IDs are reserved for root arms reused from the previous search.
"""

from math import isqrt
from typing import NamedTuple

import jax
import jax.numpy as jnp

ROOT = 0


class SearchTree(NamedTuple):
    state_arms: jax.Array  # [states, max arms per state], arm IDs in order of creation, then 0
    arm_positions: jax.Array  # [arms], the position of each arm's candidate, or -1
    arm_ratings: jax.Array  # [arms], from the proposer
    visits: jax.Array  # [arms, classes], one entry per state
    error_sums: jax.Array  # [arms, classes], one entry per state
    error_moments: jax.Array  # [3], the count, sum and sum of squares of this search's errors


def compute_max_arms(walks: int) -> int:
    """Return the capacity for one state's arms. It allows for visits from earlier searches."""
    return isqrt(isqrt(4 * walks))


def create_tree(walks: int, class_count: int) -> SearchTree:
    """Return an empty tree with capacity for `walks` walks."""
    max_arms = compute_max_arms(walks)
    arm_count = 1 + walks + max_arms
    return SearchTree(
        state_arms=jnp.zeros((arm_count * class_count, max_arms), jnp.int32),
        arm_positions=jnp.full(arm_count, -1, jnp.int32),
        arm_ratings=jnp.zeros(arm_count),
        visits=jnp.zeros((arm_count, class_count), jnp.int32),
        error_sums=jnp.zeros((arm_count, class_count)),
        error_moments=jnp.zeros(3),
    )


def get_arm_statistics(tree: SearchTree, state: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the visits and the error sum of each arm of `state`, or 0 for arms not yet created."""
    arms = tree.state_arms[state]
    return (
        jnp.where(arms > 0, tree.visits[arms].sum(axis=-1, dtype=jnp.int32), 0),
        jnp.where(arms > 0, tree.error_sums[arms].sum(axis=-1), 0),
    )


def compute_error_std(tree: SearchTree) -> jax.Array:
    """Return the standard deviation of this search's errors, or 1 while they are all equal."""
    _, mean, mean_square = tree.error_moments / jnp.maximum(tree.error_moments[0], 1)
    variance = mean_square - mean**2
    return jnp.sqrt(jnp.where(variance > 0, variance, 1))


def find_most_visited_arms(tree: SearchTree, count: int) -> tuple[jax.Array, jax.Array]:
    """Return up to `count` arms and their states: the root's, then by visits, then arm 0.

    An arm has fewer visits than its parent, so the result is a connected subtree.
    """
    state_ids = jnp.arange(len(tree.state_arms), dtype=jnp.int32)[:, None]
    arm_states = jnp.zeros_like(tree.arm_positions).at[tree.state_arms].set(state_ids)
    visits = tree.visits.sum(axis=1, dtype=float).at[0].set(0)
    priorities = jnp.where((arm_states == ROOT) & (visits > 0), jnp.inf, visits)
    priorities, arms = jax.lax.top_k(priorities, min(count, len(priorities)))
    return jnp.where(priorities > 0, arms, 0), arm_states[arms]
