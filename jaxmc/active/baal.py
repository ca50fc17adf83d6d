"""BAAL: active learning as a one-player game (Rolet, Sebag and Teytaud 2009)."""

import dataclasses
from typing import Self, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc._pytree import init_fields, pytree_dataclass, replace_fields, static_field
from jaxmc._tracing import as_pytree
from jaxmc._validation import as_count, as_non_negative, is_non_negative
from jaxmc.active import uct
from jaxmc.active.arms import MAX_COMMITTEE
from jaxmc.active.config import UCT_CONFIG
from jaxmc.active.families import Candidates, Family, Game, GamePosterior
from jaxmc.active.labelled import Labelled
from jaxmc.active.learners import BayesPointLearner, Learner, trace_learner
from jaxmc.active.linear import Linear
from jaxmc.active.linear_game import LinearGame
from jaxmc.active.strategy import Arms, Branches, Query, QueryContext, Strategy, build_query
from jaxmc.active.subtree import Subtree, create_empty_subtree, extract_subtree, restore_subtree
from jaxmc.active.tree import (
    ROOT,
    SearchTree,
    create_tree,
    find_most_visited_arms,
    get_arm_statistics,
)
from jaxmc.status import Status, get_first_failure, mask_invalid

MAX_WALKS = 2**20
_MAX_WAVE = 4096
_MAX_REPORTED_ARMS = 256


@pytree_dataclass
class BAAL(Strategy):
    """Choose each query by a tree search over the remaining labels.

    In each walk, a surrogate hypothesis drawn from the version space by billiard answers the
    queries along a path of the tree. The search is UCT with progressive widening, for every family
    and kind of arm.

    Reference: Rolet, Sebag and Teytaud, "Boosting Active Learning to Optimality: a Tractable
    Monte-Carlo, Billiard-based Algorithm", ECML 2009.

    Args:
        walks: Tree walks per query. The root has `floor(walks ** (1/4))` arms.
        arms: How an arm's instance is chosen: by expected error reduction (`"lookahead"`), by
            disagreement (`"committee"`), or uniformly (`"random"`).
        wave: The walks per batch. 1 is sequential; the default is
            `walks // 16`, up to 256. It changes the result, so it never depends on the hardware.
        exploration: UCB1's constant, in standard deviations of the errors.
        committee: The number of draws from a `Linear` family's version space, besides one per
            walk. Random arms ignore it, and use 256.
        learner: With a `Linear` family, `learner(key, version_space, guess)` returns the `[dim]`
            weights whose error is a walk's cost. The default is `BayesPointLearner()`.
        family: The hypothesis family, such as `Linear(noise=0.3)` or `Kernel(pool)`.
    """

    walks: int = static_field(default=4096)
    arms: str = static_field(default="lookahead")
    wave: int | None = static_field(default=None)
    exploration: ArrayLike = 2.0  # []
    committee: int = static_field(default=2048)
    learner: Learner | None = None
    family: Family = dataclasses.field(default_factory=Linear)

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count("walks", self.walks, maximum=MAX_WALKS)
        as_count("committee", self.committee, minimum=2, maximum=MAX_COMMITTEE)
        as_non_negative("exploration", self.exploration)
        if self.wave is not None:
            as_count("wave", self.wave, maximum=_MAX_WAVE)
        if self.arms not in ("lookahead", "committee", "random"):
            raise ValueError(
                f"arms must be 'lookahead', 'committee' or 'random'; got {self.arms!r}"
            )
        if self.learner is not None:
            if isinstance(self.learner, type) or not callable(self.learner):
                raise TypeError(
                    "learner must be a function or an instance, such as GibbsLearner() or "
                    f"OptaxLearner(optax.adam(0.1)); got {self.learner!r}"
                )
            init_fields(self, learner=as_pytree(self.learner))
            if not isinstance(self.family, Linear):
                raise ValueError(
                    f"learner needs a Linear family; got {type(self.family).__name__}."
                )

    @property
    def draws(self) -> int:
        return self._member_count + self.walks

    def trace_user_functions(self, labelled: Labelled) -> Self:
        if self.learner is None or not isinstance(self.family, Linear):
            return self
        return replace_fields(self, learner=trace_learner(self.learner, self.family, labelled))

    def first_plan(self, dim: int) -> Subtree | None:
        # Other arms are not reused: a new search proposes them with a full committee.
        if self.arms != "random" or not isinstance(self.family, Linear):
            return None
        return create_empty_subtree(dim, self.walks, len(self.family.classes))

    def choose(self, key: jax.Array, situation: QueryContext) -> Query:
        """Query the root's most visited arm. A tie goes to the lowest error."""
        game_key, search_key = jax.random.split(key)
        classes = jnp.array(self.family.classes, float)
        tree = create_tree(self.walks, len(classes))
        if situation.plan is not None:
            tree, candidates = restore_subtree(tree, situation.plan, situation, classes)
            situation = situation._replace(candidates=candidates)
        game, game_status = self._build_game(game_key, situation)
        tree = uct.search(search_key, game, tree, self.walks, self.wave, self.exploration)
        status = get_first_failure(
            situation.posterior.status,
            game_status,
            (~is_non_negative(self.exploration), Status.NOT_FINITE),
            (jnp.isnan(tree.error_moments[1]), Status.BAD_REWARD),
        )
        root_arms, candidates = tree.state_arms[ROOT], game.candidates
        visits, error_sums = get_arm_statistics(tree, jnp.int32(ROOT))
        best_arm = root_arms[jnp.argmin(jnp.where(visits == visits.max(), error_sums, jnp.inf))]
        return build_query(candidates, tree.arm_positions[best_arm], status)._replace(
            arms=_build_arms(
                candidates, tree.arm_positions[root_arms], visits, error_sums / visits
            ),
            plan=None if situation.plan is None else extract_subtree(tree, best_arm, situation),
            tree=_build_branches(tree, candidates, classes),
        )

    @property
    def _member_count(self) -> int:
        """The number of draws that are not surrogates."""
        return UCT_CONFIG.guess_draws if self.arms == "random" else self.committee

    def _build_game(self, key: jax.Array, context: QueryContext) -> tuple[Game, jax.Array]:
        if not isinstance(self.family, Linear):
            posterior = cast(GamePosterior, context.posterior)
            return posterior.build_game(
                key, context.candidates, context.horizon, self.arms, self.walks
            )
        learner = self.learner or BayesPointLearner()
        game = LinearGame.from_context(
            key, context, self.family, learner, self.arms, self.walks, self._member_count
        )
        return game, jnp.int32(Status.OK)


def _build_arms(
    candidates: Candidates, positions: jax.Array, visits: jax.Array, errors: jax.Array
) -> Arms:
    fields = candidates.instances[positions], candidates.indices[positions], errors
    instances, indices, errors = jax.vmap(mask_invalid)(visits > 0, fields)
    return Arms(instances, indices, visits, errors)


def _build_branches(tree: SearchTree, candidates: Candidates, classes: jax.Array) -> Branches:
    arms, states = find_most_visited_arms(tree, _MAX_REPORTED_ARMS)
    parent_arms, answers = jnp.divmod(states, len(classes))
    parents = jnp.argmax(parent_arms[:, None] == arms[None], axis=1)
    positions, visits = tree.arm_positions[arms], tree.visits[arms].sum(axis=1, dtype=jnp.int32)
    branches = Branches(
        instances=candidates.instances[positions],
        indices=candidates.indices[positions],
        visits=visits,
        errors=tree.error_sums[arms].sum(axis=1) / visits,
        parents=jnp.where(states == ROOT, -1, parents),
        answers=jnp.where(states == ROOT, 0, classes[answers]),
    )
    branches = jax.vmap(mask_invalid)(arms > 0, branches)
    return branches._replace(visits=jnp.where(arms > 0, visits, 0))
