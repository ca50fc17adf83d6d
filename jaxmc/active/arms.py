"""The paper's proposers, which choose the candidate of a new arm of the UCT tree."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxmc.active.bitset import count_bits, pack_bits
from jaxmc.active.config import UCT_CONFIG
from jaxmc.active.families import Candidates, Proposer
from jaxmc.active.linear import Linear

MAX_COMMITTEE = 2**15  # so that the number of pairs of members fits in int32


class RandomProposer(NamedTuple):
    """Proposes a uniform candidate. They are shuffled, so an arm scans them from its own ID."""

    available: jax.Array  # [], the number of candidates that may be queried
    scan_length: int  # more than a state can exclude
    prior_visits: int = 0

    def rate_candidates(
        self, arm: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return some candidates' positions, and their ratings."""
        offsets = jnp.arange(self.scan_length, dtype=jnp.int32)
        return (arm + offsets) % self.available, -offsets.astype(float)


class CommitteeProposer(NamedTuple):
    """Proposes the candidate on which the state's committee disagrees most.

    One sample from the root's version space votes on a shortlist of candidates, once. A state's
    committee is the members that agree with its path, which are uniform in its version space.
    Sets of members are bitsets, so forming a committee is an AND and a vote is a bit count.
    """

    shortlist: jax.Array  # [shortlist], positions among the candidates
    is_allowed: jax.Array  # [shortlist]
    all_members: jax.Array  # [words]
    votes: jax.Array  # [classes, shortlist, words], the members that predict each class
    noisy_votes: jax.Array  # [classes, shortlist, words], the same with label noise
    prior_visits: int = 0

    @classmethod
    def from_members(
        cls,
        key: jax.Array,
        family: Linear,
        members: jax.Array,
        candidates: Candidates,
        min_shortlist_size: int,
    ) -> Self:
        """Shortlist the candidates, and record the votes of the `[members, dim]` hypotheses."""
        classes = jnp.array(family.classes)[:, None, None]
        predict = jax.vmap(family.predict, (0, None), out_axes=1)
        sample_labels = jax.vmap(family.label, (0, 0, None), out_axes=1)

        screening_votes = predict(members[: UCT_CONFIG.screening_members], candidates.instances)
        ratings = _count_disagreeing_pairs((screening_votes[None] == classes).sum(axis=-1))
        ratings = jnp.where(jnp.arange(len(ratings)) < candidates.available, ratings, -jnp.inf)
        shortlist_size = min(len(ratings), max(UCT_CONFIG.shortlist_size, min_shortlist_size))
        shortlist = jax.lax.top_k(ratings, shortlist_size)[1]

        instances = candidates.instances[shortlist]
        labels = sample_labels(jax.random.split(key, len(members)), members, instances)
        return cls(
            shortlist,
            is_allowed=shortlist < candidates.available,
            all_members=pack_bits(jnp.ones(len(members), bool)),
            votes=pack_bits(predict(members, instances)[None] == classes),
            noisy_votes=pack_bits(labels[None] == classes),
        )

    def rate_candidates(
        self, arm: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the shortlist's positions, and the committee's disagreement on each."""
        rows = jnp.argmax(positions[:, None] == self.shortlist[None], axis=1)
        agreeing = jnp.where(
            positions[:, None] >= 0, self.noisy_votes[answers, rows], self.all_members[None]
        )
        committee = jnp.bitwise_and.reduce(agreeing, axis=0)
        other_class_votes = count_bits(self.votes[1:] & committee[None, None])
        first_class_votes = count_bits(committee) - other_class_votes.sum(axis=0)
        ratings = _count_disagreeing_pairs(jnp.vstack([first_class_votes, other_class_votes]))
        return self.shortlist, jnp.where(self.is_allowed, ratings, -jnp.inf)


def propose_candidate(
    proposer: Proposer,
    arm: jax.Array,
    positions: jax.Array,
    answers: jax.Array,
    sibling_positions: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Return the best position that is neither on the path nor a sibling arm's, and its rating."""
    options, ratings = proposer.rate_candidates(arm, positions, answers)
    is_used = (options[None] == jnp.append(positions, sibling_positions)[:, None]).any(axis=0)
    best = jnp.argmax(jnp.where(is_used, -jnp.inf, ratings))
    return options[best], ratings[best]


def _count_disagreeing_pairs(votes: jax.Array) -> jax.Array:
    """Count the ordered pairs of members that differ, from `[classes, ...]` vote counts."""
    return (votes * (votes.sum(axis=0, keepdims=True) - votes)).sum(axis=0).astype(float)
