"""The paper's game: hyperplanes answer the queries, and a linear learner's error is the cost."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxmc.active.arms import CommitteeProposer, RandomProposer
from jaxmc.active.families import Candidates, Proposer
from jaxmc.active.learners import Learner, apply_learner
from jaxmc.active.linear import Linear
from jaxmc.active.linear_lookahead import LinearLookahead, LookaheadProposer
from jaxmc.active.strategy import QueryContext
from jaxmc.active.tree import compute_max_arms


class LinearGame(NamedTuple):
    """The `Game` of `Linear`."""

    context: QueryContext
    family: Linear
    learner: Learner
    proposer: Proposer
    guess: jax.Array  # [dim], the Bayes point of the real labels
    hypotheses: jax.Array  # [draws, dim]; a walk's surrogate is `hypotheses[-walk_id]`

    @classmethod
    def from_context(
        cls,
        key: jax.Array,
        context: QueryContext,
        family: Linear,
        learner: Learner,
        arms: str,
        walks: int,
        member_count: int,
    ) -> Self:
        """The first `member_count` draws initialize `learner`. The rest are surrogates."""
        members, candidates = context.samples.first(member_count), context.candidates
        max_excluded = context.max_horizon + compute_max_arms(walks)
        proposer: Proposer = RandomProposer(candidates.available, max_excluded)
        if arms == "committee":
            proposer = CommitteeProposer.from_members(
                key, family, members.weights, candidates, max_excluded
            )
        elif arms == "lookahead":
            model = context.build_lookahead(key, member_count + walks)
            assert isinstance(model, LinearLookahead)
            proposer = LookaheadProposer(
                model, model.compute_gains(context.horizon), context.horizon
            )
        guess, hypotheses = members.mean_direction, context.samples.weights
        return cls(context, family, learner, proposer, guess, hypotheses)

    @property
    def candidates(self) -> Candidates:
        return self.context.candidates

    @property
    def horizon(self) -> jax.Array:
        return self.context.horizon

    @property
    def max_horizon(self) -> int:
        return self.context.max_horizon

    def query_surrogates(
        self, keys: jax.Array, walk_ids: jax.Array, depths: jax.Array, positions: jax.Array
    ) -> jax.Array:
        noise_keys = jax.vmap(jax.random.fold_in)(keys, depths)
        instances = self.candidates.instances[positions]
        labels = jax.vmap(self.family.label)(noise_keys, self.hypotheses[-walk_ids], instances)
        return (labels > 0).astype(jnp.int32)

    def roll_out(
        self, keys: jax.Array, walk_ids: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> jax.Array:
        """Query uniformly, learn from the surrogate's labels, and measure the error against it."""
        family, candidates = self.family, self.candidates
        # One key for the wave, so that its errors share their test instances and a matrix product.
        error_key, walk_keys = keys[0, 0], keys[1:].swapaxes(0, 1)

        def roll_out_walk(
            keys: jax.Array, surrogate: jax.Array, path: jax.Array, answers: jax.Array
        ) -> jax.Array:
            path_key, label_key, learner_key = keys
            positions = complete_path(path_key, path, self.horizon, candidates.available)
            instances = candidates.instances[positions]
            labels = jnp.where(positions >= 0, family.label(label_key, surrogate, instances), 0)
            # A noisy surrogate keeps the answers that it gave in the tree.
            labels = jnp.where(path >= 0, 2 * answers - 1, labels)
            final = self.context.labelled.extended(instances, labels)
            body = family.body(final.instances, final.labels)
            weights = apply_learner(self.learner, learner_key, body, self.guess)
            error = self.context.space.error(error_key, family, weights, surrogate)
            return jnp.where(jnp.isfinite(weights).all(), error, jnp.nan)

        return jax.vmap(roll_out_walk)(walk_keys, self.hypotheses[-walk_ids], positions, answers)


def complete_path(
    key: jax.Array, positions: jax.Array, horizon: jax.Array, candidate_count: jax.Array
) -> jax.Array:
    """Extend `positions` to length `horizon`, sampling candidates without replacement.

    `positions` and the result are `[max_horizon]`, padded with -1.
    """
    steps = jnp.arange(len(positions), dtype=jnp.int32)
    # A Lehmer code: step i draws a rank among the `candidate_count - i` unused candidates.
    ranks = (jax.random.uniform(key, positions.shape) * (candidate_count - steps)).astype(jnp.int32)
    is_earlier_and_lower = (steps[None] < steps[:, None]) & (positions[None] < positions[:, None])
    path_ranks = positions - is_earlier_and_lower.sum(axis=1, dtype=jnp.int32)
    ranks = jnp.where(positions >= 0, path_ranks, ranks)

    def decode_step(offset: jax.Array, ranks: jax.Array) -> jax.Array:
        step = horizon - 1 - offset
        return ranks + ((steps > step) & (ranks >= ranks[step]))

    return jnp.where(steps < horizon, jax.lax.fori_loop(1, horizon, decode_step, ranks), -1)
