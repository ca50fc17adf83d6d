"""Rounds of Stabilized NRPA on a proxy, as a batch axis of one compiled loop."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc import nested
from jaxmc._pytree import replace_fields
from jaxmc.selection.device.batching import SlotScorer, score_selected
from jaxmc.selection.forward_subsets import ForwardSubsets

LOG_CAPACITY = 2048
MAX_IDLE_STEPS = 4  # heuristic
# On a CPU the default's loops are slow to compile: they took a search from 6 to 15 seconds.
KEY_IMPL = "philox2x32"


class Proxies(NamedTuple):
    """The proxies of a fit, and the one in use. They share one compiled search."""

    scorers: tuple[SlotScorer, ...]
    active_index: int


class SubsetLog(NamedTuple):
    """A ring buffer of the distinct subsets that a proxy has scored, which is also its cache."""

    hashes: jax.Array  # [capacity]
    scores: jax.Array  # [capacity]
    packed_masks: jax.Array  # [capacity, columns / 8]
    count: jax.Array  # type: ignore[assignment]


class Rounds(NamedTuple):
    """Searches that advance together."""

    states: nested.SearchState  # with a leading axis of rounds
    log: SubsetLog
    idle_steps: jax.Array  # in a row, in which no playout was a new subset


def has_ended(count: Any, idle_steps: Any, max_count: int) -> Any:
    """Return whether `max_count` subsets are scored, or every round's policy has converged."""
    return (count >= max_count) | (idle_steps >= MAX_IDLE_STEPS)


@functools.partial(jax.jit, static_argnames="slot_count")
def score_on_proxy(
    proxies: Proxies, masks: jax.Array, is_selected: jax.Array, slot_count: int
) -> jax.Array:
    """Return `score_selected` for the active proxy."""
    branches = [
        functools.partial(score_selected, proxy, slot_count=slot_count) for proxy in proxies.scorers
    ]
    return jax.lax.switch(proxies.active_index, branches, masks, is_selected)


@functools.partial(jax.jit, static_argnames=("level", "iterations", "playouts"))
def init_rounds(
    problem: ForwardSubsets,
    seed: int,
    policies: jax.Array,
    alpha: float,
    *,
    level: int,
    iterations: int,
    playouts: int,
) -> Rounds:
    """Start a search from each of the `[rounds, columns]` policies.

    Here and in `advance_rounds`, `problem.size` and `problem.sharpness` have an axis of rounds.
    """

    def init_round(problem: ForwardSubsets, key: jax.Array, policy: jax.Array) -> Any:
        settings = level, iterations, playouts, alpha
        return nested.init_stabilized_nrpa(key, problem, *settings, policy=policy)

    keys = jax.random.split(jax.random.key(seed, impl=KEY_IMPL), len(policies))
    capacity = max(LOG_CAPACITY, len(policies) * playouts)
    log = SubsetLog(
        hashes=jnp.zeros(capacity, jnp.uint32),
        scores=jnp.full(capacity, -jnp.inf, float),
        packed_masks=jnp.zeros((capacity, problem.num_codes // 8), jnp.uint8),
        count=jnp.int32(0),
    )
    return Rounds(_map_rounds(init_round, problem, keys, policies), log, jnp.int32(0))


@jax.jit
def advance_rounds(
    problem: ForwardSubsets, proxies: Proxies, rounds: Rounds, step_count: int, max_count: int
) -> Rounds:
    """Take `step_count` steps of every round, or fewer if the rounds end."""

    def is_running(carry: tuple[jax.Array, Rounds]) -> jax.Array:
        step, (_, log, idle_steps) = carry
        return (step < step_count) & ~has_ended(log.count, idle_steps, max_count)

    def run_step(carry: tuple[jax.Array, Rounds]) -> tuple[jax.Array, Rounds]:
        step, (states, log, idle_steps) = carry
        games = _map_rounds(nested.propose, problem, states)
        masks = games.state.is_selected.reshape(-1, problem.num_codes)
        scores, new_log = _score_with_log(proxies, masks, log, problem.max_steps)
        scores = scores.reshape(games.done.shape)
        states = _map_rounds(nested.absorb, problem, states, games, scores)
        # With more levels, a converged policy is followed by a restart.
        is_idle = (new_log.count == log.count) & (states.levels.iteration.shape[-1] == 1)
        return step + 1, Rounds(states, new_log, (idle_steps + 1) * is_idle)

    return jax.lax.while_loop(is_running, run_step, (jnp.int32(0), rounds))[1]


def get_logged_subsets(rounds: Rounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mask of each round's best subset, then the valid masks and their scores."""
    log, best = jax.device_get((rounds.log, rounds.states.best))
    masks = np.unpackbits(log.packed_masks, axis=1).view(bool)
    winners = (best.moves[..., None] == np.arange(masks.shape[1])).any(axis=1)
    scores = log.scores
    if log.count > len(scores):  # a winner may have been overwritten
        masks, scores = np.vstack([masks, winners]), np.r_[scores, best.score]
    return winners, masks[scores > -np.inf], scores[scores > -np.inf]


def _map_rounds(function: Any, problem: ForwardSubsets, *arguments: Any) -> Any:
    def call(size: jax.Array, sharpness: jax.Array, *arguments: Any) -> Any:
        return function(replace_fields(problem, size=size, sharpness=sharpness), *arguments)

    return jax.vmap(call)(problem.size, problem.sharpness, *arguments)


def _score_with_log(
    proxies: Proxies, masks: jax.Array, log: SubsetLog, slot_count: int
) -> tuple[jax.Array, SubsetLog]:
    """Score each subset that is not in `log` once. As a policy converges, most are repeats."""
    multipliers = np.random.default_rng(0).integers(1, 2**32, masks.shape[1], np.uint32)
    hashes = jnp.sum(masks * multipliers[None], axis=1, dtype=jnp.uint32)
    is_logged = hashes[:, None] == log.hashes[None]
    first_indices = (hashes[:, None] == hashes[None]).argmax(axis=1)
    is_new = (first_indices == jnp.arange(len(masks))) & ~is_logged.any(axis=1)
    new_scores = score_on_proxy(proxies, masks, is_new, slot_count)
    logged_scores = jnp.where(is_logged, log.scores[None], -jnp.inf).max(axis=1)

    capacity, ordinals = len(log.hashes), log.count + jnp.cumsum(is_new, dtype=jnp.int32)
    indices = jnp.where(is_new, (ordinals - 1) % capacity, capacity)
    entries = zip(log, (hashes, new_scores, jnp.packbits(masks, axis=1)), strict=False)
    arrays = (array.at[indices].set(values, mode="drop") for array, values in entries)
    return jnp.maximum(new_scores[first_indices], logged_scores), SubsetLog(*arrays, ordinals[-1])  # type: ignore[call-arg]
