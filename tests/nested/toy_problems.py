"""Small problems whose distributions and optima have closed forms."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxmc import Moves, PolicyRow


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class OneStep:
    """Pick an action for each decision, once."""

    legal: jax.Array  # [decisions, actions]
    code_bias: jax.Array
    draw: str = dataclasses.field(metadata={"static": True})
    max_steps = 1

    @property
    def num_codes(self):
        return self.legal.size

    def root(self):
        return jnp.array(False)

    def moves(self, state):
        return Moves(PolicyRow(jnp.arange(len(self.legal)), self.legal.shape[1]), self.legal)

    def play(self, state, actions):
        return jnp.array(True)

    def done(self, state):
        return state

    def score(self, states):
        return states.astype(float)


class Coins:
    """Toss until the first 0 or `length` tosses, scoring one per toss. It spans several blocks."""

    num_codes, length, max_steps = 2, 130, 131

    def root(self):
        return {"tosses": 0, "lost": False}

    def moves(self, state):
        return Moves(jnp.array([[0, 1]]))

    def play(self, state, actions):
        return {"tosses": state["tosses"] + 1, "lost": actions[0] == 0}

    def done(self, state):
        return state["lost"] | (state["tosses"] == self.length)

    def score(self, states):
        return states["tosses"]
