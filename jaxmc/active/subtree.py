"""Subtree reuse: a search starts from the arms that the previous one found below its query.

A search prefers an arm partly for the good arms below it. With random arms, the next search would
not draw those again, so that advantage is lost unless they are reused.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc.active.families import Candidates
from jaxmc.active.strategy import QueryContext
from jaxmc.active.tree import ROOT, SearchTree, compute_max_arms


class Subtree(NamedTuple):
    """The arms below each possible answer to a query. It is `BAAL`'s `Query.plan`."""

    queried_instance: jax.Array  # [dim]
    label_count: jax.Array  # [], after the answer
    horizon: jax.Array  # [], after the answer
    instances: jax.Array  # [answers, arms, dim]
    indices: jax.Array  # [answers, arms]
    visits: jax.Array  # [answers, arms, classes]
    error_sums: jax.Array  # [answers, arms, classes]


def create_empty_subtree(dim: int, walks: int, class_count: int) -> Subtree:
    """Return a subtree with no visits, shaped like those of a search of `walks` walks."""
    shape = class_count, compute_max_arms(walks)
    return Subtree(
        queried_instance=jnp.zeros(dim),
        label_count=jnp.int32(0),
        horizon=jnp.int32(0),
        instances=jnp.zeros((*shape, dim)),
        indices=jnp.zeros(shape, jnp.int32),
        visits=jnp.zeros((*shape, class_count), jnp.int32),
        error_sums=jnp.zeros((*shape, class_count)),
    )


def extract_subtree(tree: SearchTree, arm: jax.Array, context: QueryContext) -> Subtree:
    """Return the arms of the child states of `arm`, which is one of the root's."""
    candidates, class_count = context.candidates, tree.visits.shape[1]
    child_arms = tree.state_arms.reshape(-1, class_count, tree.state_arms.shape[1])[arm]
    return Subtree(
        queried_instance=candidates.instances[tree.arm_positions[arm]],
        label_count=context.labelled.count + 1,
        horizon=context.horizon - 1,
        instances=candidates.instances[tree.arm_positions[child_arms]],
        indices=candidates.indices[tree.arm_positions[child_arms]],
        visits=jnp.where(child_arms[..., None] > 0, tree.visits[child_arms], 0),
        error_sums=tree.error_sums[child_arms],
    )


def restore_subtree(
    tree: SearchTree, subtree: Subtree, context: QueryContext, classes: jax.Array
) -> tuple[SearchTree, Candidates]:
    """Attach the arms below the observed answer to the root of an empty `tree`.

    `subtree` is ignored unless that answer is the only new label and the horizon has fallen by
    one. In a continuous space, the arms' instances replace the first of the returned candidates.
    """
    labelled, candidates = context.labelled, context.candidates
    is_queried = (labelled.instances == subtree.queried_instance[None]).all(axis=1)
    is_answer = (is_queried[None] & (labelled.labels[None] == classes[:, None])).any(axis=1)
    answer = jnp.argmax(is_answer)
    instances, indices = subtree.instances[answer], subtree.indices[answer]
    visits, error_sums = subtree.visits[answer], subtree.error_sums[answer]
    is_visited, arm_slots = visits.sum(axis=1) > 0, jnp.arange(len(indices), dtype=jnp.int32)

    pool_positions = jnp.argmax(indices[:, None] == candidates.indices[None], axis=1)
    positions = jnp.where(indices >= 0, pool_positions.astype(jnp.int32), arm_slots)
    is_continuous = candidates.indices[0] < 0
    replaced = jnp.where(is_visited & is_continuous, positions, len(candidates.indices))
    new_instances = candidates.instances.at[replaced].set(instances, mode="drop")
    is_present = (new_instances[positions] == instances).all(axis=1)
    is_kept = (
        is_visited
        & (((positions < candidates.available) & is_present) | ~is_visited).all()
        & (is_answer.sum() == 1)
        & (labelled.count == subtree.label_count)
        & (context.horizon == subtree.horizon)
    )

    first_arm = len(tree.arm_positions) - len(arm_slots)
    visits, error_sums = visits * is_kept[:, None], jnp.where(is_kept[:, None], error_sums, 0)
    tree = tree._replace(
        state_arms=tree.state_arms.at[ROOT].set(jnp.where(is_kept, first_arm + arm_slots, 0)),
        arm_positions=tree.arm_positions.at[first_arm:].set(positions),
        visits=tree.visits.at[first_arm:].set(visits).at[0, ROOT].set(visits.sum(dtype=jnp.int32)),
        error_sums=tree.error_sums.at[first_arm:].set(error_sums).at[0, ROOT].set(error_sums.sum()),
    )
    new_instances = jnp.where(is_kept.any(), new_instances, candidates.instances)
    return tree, candidates._replace(instances=new_instances)
