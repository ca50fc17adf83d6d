"""A many-step problem, in JAX and in plain Python as the oracle.

Items are packed until none fits, so legality depends on the state and games vary in length.
Items 0 and 4 share a code, and so do all steps after the first.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxmc.nested import Moves

SIZES = (1, 2, 3, 4, 2)
VALUES = (1.0, 4.0, 2.0, 7.0, 4.0)
BIAS = (0.3, 0.0, -0.4, 0.0, 0.1)
CAPACITY = 6
NUM_CODES = 8
MAX_STEPS = 4


class PlainKnapsack:
    num_codes = NUM_CODES
    max_steps = MAX_STEPS

    def __init__(self, values=VALUES):
        self.values = np.array(values)

    def root(self):
        return {"taken": jnp.zeros(5, bool), "value": 0.0}

    def get_legal_mask(self, state):
        sizes = jnp.array(SIZES)
        return ~state["taken"] & (sizes + sizes @ state["taken"] <= CAPACITY)

    def moves(self, state):
        codes = jnp.arange(5) % 4 + 4 * state["taken"].any()
        return Moves(codes[None], self.get_legal_mask(state)[None], jnp.array([BIAS]))

    def play(self, state, actions):
        item = actions[0]
        value = state["value"] + jnp.asarray(self.values)[item] * (1 + state["taken"].sum())
        return {"taken": state["taken"].at[item].set(True), "value": value}

    def done(self, state):
        return ~self.get_legal_mask(state).any()

    def score(self, states):
        return states["value"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Knapsack(PlainKnapsack):
    values: jax.Array = dataclasses.field(default_factory=lambda: jnp.array(VALUES))


def get_legal_items(packed):
    free_capacity = CAPACITY - sum(SIZES[item] for item in packed)
    return [item for item in range(5) if item not in packed and SIZES[item] <= free_capacity]


def get_code(packed, item):
    return item % 4 + (4 if packed else 0)


def list_games(packed=()):
    if not get_legal_items(packed):
        return [packed]
    return [game for item in get_legal_items(packed) for game in list_games((*packed, item))]


def compute_value(game, values=VALUES):
    return sum(values[item] * position for position, item in enumerate(game, 1))


def compute_probabilities(policy, packed, exp=np.exp):
    weights = {
        item: exp(policy[get_code(packed, item)] + BIAS[item]) for item in get_legal_items(packed)
    }
    return {item: value / sum(weights.values()) for item, value in weights.items()}


def compute_probability(policy, game, exp=np.exp):
    product = 1.0
    for position, item in enumerate(game):
        product = product * compute_probabilities(policy, game[:position], exp)[item]
    return product


def adapt_sequentially(policy, game, alpha):
    new = np.array(policy, float)
    for position, played in enumerate(game):
        new[get_code(game[:position], played)] += alpha
        for item, probability in compute_probabilities(policy, game[:position]).items():
            new[get_code(game[:position], item)] -= alpha * probability
    return new


def pad_moves(game):
    return np.array([*game, *[-1] * (MAX_STEPS - len(game))], np.int32)


def unpad_moves(moves):
    return tuple(move for move in np.asarray(moves).tolist() if move != -1)
