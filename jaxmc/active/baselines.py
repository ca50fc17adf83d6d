"""Myopic strategies: random, margin, query by committee, and expected error reduction."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxmc._pytree import pytree_dataclass, static_field
from jaxmc._validation import as_count
from jaxmc.active.arms import MAX_COMMITTEE
from jaxmc.active.bitset import count_bits, pack_bits
from jaxmc.active.config import LOOKAHEAD_CONFIG
from jaxmc.active.families import Family, LookaheadModel
from jaxmc.active.linear import Linear
from jaxmc.active.strategy import Query, QueryContext, Strategy, build_query
from jaxmc.status import Status, get_first_failure


@pytree_dataclass
class RandomSampling(Strategy):
    """Query a uniform candidate (passive learning). `family` only affects `simulate`'s errors."""

    family: Family = dataclasses.field(default_factory=Linear)

    def choose(self, key: jax.Array, situation: QueryContext) -> Query:
        # The candidates are already shuffled.
        return build_query(situation.candidates, jnp.int32(0), jnp.int32(Status.OK))


@pytree_dataclass
class _CommitteeStrategy(Strategy):
    committee: int = static_field(default=2048)
    family: Family = dataclasses.field(default_factory=Linear)

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count("committee", self.committee, minimum=2, maximum=MAX_COMMITTEE)

    @property
    def draws(self) -> int:
        return self.committee


@pytree_dataclass
class MarginSampling(_CommitteeStrategy):
    """Query the candidate with the smallest margin under the mean of `committee` draws."""

    def choose(self, key: jax.Array, situation: QueryContext) -> Query:
        margins = situation.posterior.compute_margins(situation.candidates.instances)
        return _query_min_cost(situation, margins)


@pytree_dataclass
class QueryByCommittee(_CommitteeStrategy):
    """Query the candidate on which two of `committee` posterior draws most often disagree."""

    def choose(self, key: jax.Array, situation: QueryContext) -> Query:
        model = situation.build_lookahead(key, self.committee)
        return _query_max_rating(situation, model, model.compute_disagreement())


@pytree_dataclass
class ExpectedErrorReduction(_CommitteeStrategy):
    """Query the candidate that minimises the expected error of a `committee`'s majority vote.

    With `Linear`, every candidate is evaluated, from one matrix of the members' votes. Any other
    family rates a shortlist with its look-ahead model, as for the first arm of `BAAL`.
    """

    committee: int = static_field(default=1024)

    def choose(self, key: jax.Array, situation: QueryContext) -> Query:
        if not isinstance(self.family, Linear):
            model = situation.build_lookahead(key, self.committee)
            return _query_max_rating(situation, model, model.compute_gains(situation.horizon))
        members = situation.samples.first(self.committee).weights
        errors = self.expected_errors(key, members, situation.candidates.instances)
        return _query_min_cost(situation, errors)

    def expected_errors(self, key: jax.Array, members: jax.Array, rows: jax.Array) -> jax.Array:
        """Return the majority's expected error after labelling each of `rows`, `[rows]`.

        `members` is `[members, dim]` and `rows` is `[rows, dim]`. Error is measured on the first
        2,048 rows.
        """
        family = self.family
        assert isinstance(family, Linear)
        votes = pack_bits(family.predict(members.T, rows[: LOOKAHEAD_CONFIG.max_probes]) > 0)
        vote_margins = jnp.abs(2 * count_bits(votes) - len(members))

        def compute_expected_error(row: jax.Array) -> jax.Array:
            # A label depends only on `w @ x`, so the row can act as the hypothesis. Rows are
            # evaluated independently, so they can share their noise.
            answers = pack_bits(family.label(key, row, members) > 0)
            agreements = jnp.abs(2 * count_bits(answers[None] ^ votes) - len(members))
            # Among the members that answer +1 and -1, the vote margins are
            # |vote_margin ± agreement| / 2, which sum to the larger of the two.
            return (1 - jnp.maximum(vote_margins, agreements).mean(dtype=float) / len(members)) / 2

        return jax.lax.map(compute_expected_error, rows)


def _query_max_rating(context: QueryContext, model: LookaheadModel, ratings: jax.Array) -> Query:
    best = jnp.argmax(jnp.where(model.is_allowed, ratings, -jnp.inf))
    status = get_first_failure(
        context.posterior.status, (jnp.isnan(ratings[best]), Status.BAD_KERNEL)
    )
    return build_query(context.candidates, model.shortlist[best], status)


def _query_min_cost(context: QueryContext, costs: jax.Array) -> Query:
    candidates = context.candidates
    costs = jnp.where(jnp.arange(len(costs)) < candidates.available, costs, jnp.inf)
    return build_query(candidates, jnp.argmin(costs), context.posterior.status)
