"""BAAL's search: UCT with progressive widening (Rolet, Sebag and Teytaud 2009).

Each walk draws a surrogate hypothesis from the version space, which answers its queries, and then:

1. `select`: descends the tree by UCB1, until it reaches a new state or needs a new arm;
2. `expand`: creates that arm;
3. `Game.roll_out`: queries up to the horizon, learns, and measures the error;
4. `back_up`: adds that error to every state on its path.

The walks run in batches, called waves. A wave of 1 is the paper's sequential algorithm.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmc.active.arms import propose_candidate
from jaxmc.active.config import UCT_CONFIG
from jaxmc.active.families import Game
from jaxmc.active.tree import ROOT, SearchTree, compute_error_std, get_arm_statistics

Oracle = Callable[[jax.Array, jax.Array], jax.Array]
"""`oracle(depths, positions)` returns the class index from each surrogate, `[wave]`."""


class WalkPaths(NamedTuple):
    """The path of each walk of a wave from the root."""

    depths: jax.Array  # [wave], the number of arms taken
    states: jax.Array  # [wave, max_horizon], the state after each arm
    positions: jax.Array  # [wave, max_horizon], each arm's candidate, then -1
    answers: jax.Array  # [wave, max_horizon], the class index of each label


class Frontier(NamedTuple):
    """Where each walk of a wave stopped in `select`."""

    states: jax.Array  # [wave]
    new_arm_slots: jax.Array  # [wave], the slot in `state_arms` of the arm to create, or -1


def search(
    key: jax.Array,
    game: Game,
    tree: SearchTree,
    walks: int,
    wave: int | None,
    exploration: ArrayLike,
) -> SearchTree:
    """Add `walks` walks of `game` to `tree`. The last three arguments are `BAAL`'s."""
    walk_ids = _schedule_walks(walks, wave)
    # A single split, because each further one adds to the compilation time.
    keys = jax.random.split(key, (len(walk_ids), 5, walk_ids.shape[1]))
    propose = functools.partial(propose_candidate, game.proposer)
    limits = game.horizon, game.max_horizon, game.candidates.available

    def run_wave(tree: SearchTree, inputs: tuple[jax.Array, jax.Array]) -> tuple[SearchTree, None]:
        keys, walk_ids = inputs
        oracle = functools.partial(game.query_surrogates, keys[0], walk_ids)
        paths, frontier = select(
            tree, walk_ids, oracle, jnp.asarray(exploration), *limits, game.proposer.prior_visits
        )
        tree, paths = expand(tree, paths, frontier, walk_ids, oracle, propose)
        errors = game.roll_out(keys[1:], walk_ids, paths.positions, paths.answers)
        return back_up(tree, paths, errors), None

    return jax.lax.scan(run_wave, tree, (keys, walk_ids))[0]


def select(
    tree: SearchTree,
    walk_ids: jax.Array,
    oracle: Oracle,
    exploration: jax.Array,
    horizon: jax.Array,
    max_horizon: int,
    candidate_count: jax.Array,
    prior_visits: int = 0,
) -> tuple[WalkPaths, Frontier]:
    """Descend from the root to an unvisited state, an arm not yet created, or the horizon.

    `walk_ids` is `[wave]`, and a walk whose ID is 0 is padding. `candidate_count` is the number of
    candidates available at the root. `prior_visits` is the weight of an arm's rating.
    """
    type Carry = tuple[WalkPaths, Frontier, jax.Array]

    def descend_one_level(carry: Carry) -> Carry:
        paths, (states, new_arm_slots), is_active = carry
        max_arm_counts = candidate_count - paths.depths
        slots = _select_ucb(tree, states, is_active, max_arm_counts, exploration, prior_visits)
        arms = jnp.where(is_active, tree.state_arms[states, slots], 0)
        new_arm_slots = jnp.where(is_active & (arms == 0), slots, new_arm_slots)
        paths = _follow_arms(tree, paths, arms, oracle)
        children = jnp.take_along_axis(paths.states, paths.depths[:, None] - 1, axis=1)[:, 0]
        states = jnp.where(arms > 0, children, states)
        is_active = (arms > 0) & (tree.visits.ravel()[states] > 0) & (paths.depths < horizon)
        return paths, Frontier(states, new_arm_slots), is_active

    zeros, steps = jnp.zeros_like(walk_ids), jnp.zeros((len(walk_ids), max_horizon), jnp.int32)
    paths = WalkPaths(depths=zeros, states=steps, positions=steps - 1, answers=steps)
    initial = paths, Frontier(zeros + ROOT, zeros - 1), walk_ids > 0
    return jax.lax.while_loop(lambda carry: carry[2].any(), descend_one_level, initial)[:2]


def expand(
    tree: SearchTree,
    paths: WalkPaths,
    frontier: Frontier,
    walk_ids: jax.Array,
    oracle: Oracle,
    propose: Callable[..., tuple[jax.Array, jax.Array]],
) -> tuple[SearchTree, WalkPaths]:
    """Create the arms that the walks selected, and follow them. Walks may share a new arm.

    `propose(arm, positions, answers, sibling_positions)` returns a new arm's candidate and rating.
    """
    states, slots = frontier
    rows = jnp.where(slots >= 0, states, len(tree.state_arms))
    state_arms = tree.state_arms.at[rows, slots].max(walk_ids, mode="drop")
    is_creator = (slots >= 0) & (state_arms[states, slots] == walk_ids)
    previous_siblings = state_arms[states, jnp.maximum(slots - 1, 0)]
    # About half of a wave needs an arm, and proposals can be expensive.
    batch_size = -(-len(walk_ids) // 4)

    def find_ready_walks(arm_positions: jax.Array) -> jax.Array:
        # Siblings are created in order, so that each can exclude the earlier ones' candidates.
        has_turn = (slots == 0) | (arm_positions[previous_siblings] >= 0)
        return is_creator & (arm_positions[walk_ids] < 0) & has_turn

    def propose_batch(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        arm_positions, arm_ratings = carry
        is_ready = find_ready_walks(arm_positions)
        batch = jnp.argsort(~is_ready, stable=True)[:batch_size]
        sibling_positions = arm_positions[state_arms[states[batch]]]
        positions, ratings = jax.vmap(propose)(
            walk_ids[batch], paths.positions[batch], paths.answers[batch], sibling_positions
        )
        arms = jnp.where(is_ready[batch], walk_ids[batch], len(arm_positions))
        return (
            arm_positions.at[arms].set(positions, mode="drop"),
            arm_ratings.at[arms].set(ratings, mode="drop"),
        )

    positions, ratings = jax.lax.while_loop(
        lambda carry: find_ready_walks(carry[0]).any(),
        propose_batch,
        (tree.arm_positions, tree.arm_ratings),
    )
    tree = tree._replace(state_arms=state_arms, arm_positions=positions, arm_ratings=ratings)
    new_arms = jnp.where(slots >= 0, state_arms[states, slots], 0)
    return tree, _follow_arms(tree, paths, new_arms, oracle)


def back_up(tree: SearchTree, paths: WalkPaths, errors: jax.Array) -> SearchTree:
    """Add a visit and the walk's error, `[wave]`, to the root and to each state on its path."""
    is_walk = paths.depths > 0
    states = jnp.column_stack([jnp.full_like(paths.depths, ROOT), paths.states])
    is_on_path = jnp.column_stack([is_walk, paths.positions >= 0])
    entries = jnp.divmod(states, tree.visits.shape[1])
    moments = jnp.where(is_walk[:, None], jnp.vander(errors, 3, increasing=True), 0).sum(axis=0)
    return tree._replace(
        visits=tree.visits.at[entries].add(is_on_path.astype(jnp.int32)),
        error_sums=tree.error_sums.at[entries].add(jnp.where(is_on_path, errors[:, None], 0)),
        error_moments=tree.error_moments + moments,
    )


def count_widened_arms(visits: jax.Array) -> jax.Array:
    """Progressive widening: return `floor(visits ** (1/4))`. Adding 0.5 absorbs rounding."""
    return jnp.sqrt(jnp.sqrt(visits + 0.5)).astype(jnp.int32)


def _select_ucb(
    tree: SearchTree,
    states: jax.Array,
    is_active: jax.Array,
    max_arm_counts: jax.Array,
    exploration: jax.Array,
    prior_visits: int,
) -> jax.Array:
    """Return the slot of each walk's arm, `[wave]`: an unvisited one, or else the argmax of UCB1,

        exploration * error_std * sqrt(log(state_visits) / arm_visits) - mean_error.

    An arm starts with `prior_visits` at the state's mean error, times one plus the amount by which
    its rating is below the first arm's.

    Walks that share a state choose in turns. Earlier ones count as virtual visits, which reduce an
    arm's bonus and widen the state, but leave the means unchanged.
    """
    lanes, slots = jnp.arange(len(states)), jnp.arange(tree.state_arms.shape[1])[None]
    is_same_state = (states[:, None] == states[None]) & is_active[None]
    walk_counts = is_same_state.sum(axis=1, dtype=jnp.int32)
    walks_per_turn = jnp.maximum(-(-walk_counts // UCT_CONFIG.selection_turns), 1)
    turns = (is_same_state & (lanes[None] < lanes[:, None])).sum(axis=1) // walks_per_turn

    visits = tree.visits.ravel()[states]
    is_open = slots < jnp.minimum(count_widened_arms(visits + walk_counts), max_arm_counts)[:, None]
    arm_visits, error_sums = get_arm_statistics(tree, states)
    state_means = tree.error_sums.ravel()[states] / jnp.maximum(visits, 1)
    means = jnp.where(arm_visits > 0, error_sums / jnp.maximum(arm_visits, 1), state_means[:, None])
    if prior_visits:
        ratings = tree.arm_ratings[tree.state_arms[states]]
        priors = state_means[:, None] * (1 + jnp.where(arm_visits > 0, ratings[:, :1] - ratings, 0))
        means = (error_sums + prior_visits * priors) / (arm_visits + prior_visits)
    bonuses = exploration * compute_error_std(tree) * jnp.sqrt(jnp.log(visits + walk_counts))

    def run_turn(turn: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        counts, selected = carry
        bounds = bonuses[:, None] * jax.lax.rsqrt(counts + prior_visits) - means
        scores = jnp.where(counts == 0, jnp.inf, bounds)
        best = jnp.argmax(jnp.where(is_open, scores, -jnp.inf), axis=1).astype(jnp.int32)
        counts += (slots == best[:, None]) * walks_per_turn[:, None]
        return counts, jnp.where(turns == turn, best, selected)

    # Most states have one arm. If all do, the loop runs zero times.
    turn_count = jnp.where(is_active & (is_open.sum(axis=1) > 1), turns + 1, 0).max()
    initial = arm_visits.astype(float), jnp.zeros_like(states)
    return jax.lax.fori_loop(0, turn_count, run_turn, initial)[1]


def _follow_arms(tree: SearchTree, paths: WalkPaths, arms: jax.Array, oracle: Oracle) -> WalkPaths:
    """Append each walk's arm and the oracle's answer to its path, unless the arm is 0."""
    positions = tree.arm_positions[arms]
    answers = oracle(paths.depths, positions)
    children = arms * tree.visits.shape[1] + answers
    steps = jnp.arange(paths.states.shape[1])
    is_new_step = (steps[None] == paths.depths[:, None]) & (arms > 0)[:, None]
    return WalkPaths(
        depths=paths.depths + (arms > 0),
        states=jnp.where(is_new_step, children[:, None], paths.states),
        positions=jnp.where(is_new_step, positions[:, None], paths.positions),
        answers=jnp.where(is_new_step, answers[:, None], paths.answers),
    )


def _schedule_walks(walks: int, wave: int | None) -> jax.Array:
    """Return the walk IDs, counted from 1, as `[waves, wave]`. Zeros pad the last wave."""
    default_wave = min(max(walks // UCT_CONFIG.min_wave_count, 1), UCT_CONFIG.max_default_wave)
    wave = min(wave or default_wave, walks)
    walk_ids = jnp.arange(1, walks + 1, dtype=jnp.int32)
    return jnp.pad(walk_ids, (0, -walks % wave)).reshape(-1, wave)
