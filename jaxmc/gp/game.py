"""The game of the `Kernel` family, on which `BAAL` runs its tree search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmc.active import Candidates
from jaxmc.gp.acquisition import GaussianLookahead
from jaxmc.gp.config import ACQUISITION_CONFIG


def rate_options(model: GaussianLookahead, arms: str, horizon: jax.Array) -> jax.Array:
    """Rate the options for `BAAL`'s kind of `arms`. Those that are not allowed get -inf."""
    if arms == "random":  # the candidates are in random order
        ratings = -model.shortlist.astype(float)
    elif arms == "committee":
        ratings = model.compute_disagreement()
    elif model.objective.target_index is not None:
        ratings = model.compute_gains(horizon) / horizon
    else:
        gains = model.compute_gains(horizon)
        max_gain = gains.max(where=model.is_allowed, initial=1e-30)
        ratings = ACQUISITION_CONFIG.relative_gain * gains / max_gain
    return jnp.where(model.is_allowed, ratings, -jnp.inf)


class GaussianGame(NamedTuple):
    """A `Game` and its `Proposer`. The learner is the model's linear update for each label."""

    model: GaussianLookahead
    candidates: Candidates  # the model's options
    answers: jax.Array  # [walks, options], the class index that each surrogate gives
    budget: jax.Array  # [], the labels left to query, which may exceed a walk's
    arms: str

    @property
    def max_horizon(self) -> int:
        return ACQUISITION_CONFIG.max_depth

    @property
    def horizon(self) -> jax.Array:
        return jnp.minimum(jnp.minimum(self.budget, self.candidates.available), self.max_horizon)

    @property
    def proposer(self) -> "GaussianGame":
        return self

    @property
    def prior_visits(self) -> int:
        return ACQUISITION_CONFIG.prior_visits if self.arms == "lookahead" else 0

    def rate_candidates(
        self, arm: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        model = jax.lax.fori_loop(
            0,
            jnp.sum(positions >= 0),
            lambda step, model: model.condition_on_label(positions[step], answers[step]),
            self.model,
        )
        ratings = rate_options(model, self.arms, self.budget)
        return jnp.arange(len(ratings), dtype=jnp.int32), ratings

    def query_surrogates(
        self, keys: jax.Array, walk_ids: jax.Array, depths: jax.Array, positions: jax.Array
    ) -> jax.Array:
        return self.answers[walk_ids - 1, positions]

    def roll_out(
        self, keys: jax.Array, walk_ids: jax.Array, positions: jax.Array, answers: jax.Array
    ) -> jax.Array:
        """Continue each path greedily, and return the model's mean error after its labels.

        In a search for a target class, return the expected fraction of the budget that misses it.
        """
        return jax.vmap(self._roll_out_walk)(positions, self.answers[walk_ids - 1])

    def _roll_out_walk(self, path: jax.Array, answers: jax.Array) -> jax.Array:
        type State = tuple[GaussianLookahead, jax.Array]
        is_search = self.model.objective.target_index is not None

        def add_label(step: jax.Array, state: State) -> State:
            model, total = state
            gains = jnp.where(model.is_allowed, model.compute_gains(self.budget), -jnp.inf)
            option = jnp.where(path[step] >= 0, path[step], jnp.argmax(gains))
            updated = model.condition_on_label(option, answers[option])
            term = (
                model.compute_target_probabilities()[option]
                if is_search
                else updated.compute_error()
            )
            return updated, total + term

        model, total = jax.lax.fori_loop(0, self.horizon, add_label, (self.model, jnp.zeros(())))
        if not is_search:
            return total / self.horizon
        # The rest of the budget goes to the most probable rows, as one batch.
        is_open = (model.weights > 0).at[: len(model.is_allowed)].set(model.is_allowed)
        probabilities = -jnp.sort(-jnp.where(is_open, model.compute_target_probabilities(), 0))
        is_in_batch = jnp.arange(len(probabilities)) < self.budget - self.horizon
        return 1 - (total + probabilities.sum(where=is_in_batch)) / self.budget
