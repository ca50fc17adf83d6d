"""Searches use a problem's current data, and compile once for each structure and shape."""

import dataclasses
import gc
import weakref
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import nested
from tests.nested import knapsack
from tests.nested.knapsack import Knapsack, PlainKnapsack

KEY = jax.random.key(0)
SETTINGS = {"offset": 0.0}


class GlobalOffset:
    """One binary decision, whose score reads a global variable."""

    __slots__ = ()
    num_codes, max_steps = 2, 1

    def root(self):
        return -1

    def moves(self, state):
        return jaxmc.Moves(jnp.array([[0, 1]]))

    def play(self, state, actions):
        return actions[0]

    def done(self, state):
        return state >= 0

    def score(self, states):
        return states + SETTINGS["offset"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class PytreeGlobalOffset(GlobalOffset):
    pass


@pytest.mark.parametrize("problem_type", [Knapsack, PlainKnapsack])
def test_new_keys_alphas_and_data_do_not_recompile(problem_type, compilations):
    alphas = [1, 0.3, np.float64(2), jnp.array(0.5)]
    problems = [problem_type(jnp.array(np.roll(knapsack.VALUES, shift))) for shift in range(4)]
    for seed, (problem, alpha) in enumerate(zip(problems, alphas, strict=True)):
        compilations.clear()
        result = jaxmc.nrpa(jax.random.key(seed), problem, 1, 5, alpha)
        assert result.score == knapsack.compute_value(
            knapsack.unpad_moves(result.moves), problem.values
        )
        assert not (seed and {"jit(build_state)", "jit(advance)"} & set(compilations))


def test_in_place_edit_changes_score_and_problem_is_freed():
    problem = PlainKnapsack()
    for value in (1.0, 100.0):
        problem.values[0] = value
        result = jaxmc.stabilized_nrpa(KEY, problem, iterations=10)
        assert result.score == max(
            knapsack.compute_value(g, problem.values) for g in knapsack.list_games()
        )

    references = weakref.ref(problem), weakref.ref(problem.values)
    del problem
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("problem", [GlobalOffset(), PytreeGlobalOffset()])
def test_changed_global_changes_score(problem, monkeypatch, compilations):
    assert jaxmc.stabilized_nrpa(KEY, problem, level=1).score == 1
    assert jaxmc.nmcs(KEY, problem, level=1).score == 1
    compilations.clear()
    monkeypatch.setitem(SETTINGS, "offset", 7.0)
    scores = jaxmc.stabilized_nrpa(KEY, problem, level=1).score, jaxmc.nmcs(KEY, problem, 1).score
    assert not compilations
    assert scores == (8, 8)


def test_inline_callback_does_not_recompile_and_reads_its_own_problem(compilations):
    class HostScored(GlobalOffset):
        def __init__(self, scale):
            self.scale = scale

        def score(self, states):
            shape = jax.ShapeDtypeStruct(states.shape, jnp.float32)
            return jax.pure_callback(
                lambda s: np.float32(self.scale) * np.float32(s), shape, states
            )

    problem = HostScored(2)
    assert jaxmc.stabilized_nrpa(KEY, problem, level=1).score == 2
    compilations.clear()
    problem.scale = 3
    result = jaxmc.stabilized_nrpa(KEY, problem, level=1)
    assert not compilations
    assert result.score == 3
    assert jaxmc.stabilized_nrpa(KEY, HostScored(5), level=1).score == 5


def test_integers_of_a_pytree_problem_may_set_shapes():
    class Choice(NamedTuple):
        num_codes: int
        max_steps = 1
        root, play, done = GlobalOffset.root, GlobalOffset.play, GlobalOffset.done

        def moves(self, state):
            return jaxmc.Moves(jnp.arange(self.num_codes)[None])

        def score(self, states):
            return states

    assert [jaxmc.stabilized_nrpa(KEY, Choice(size), level=1).score for size in (2, 3)] == [1, 2]


def test_absorb_accepts_a_problem_whose_score_cannot_be_traced():
    class ExternallyScored(GlobalOffset):
        def score(self, states):
            return np.asarray(states) + 10**9

    problem = ExternallyScored()
    state = nested.init_stabilized_nrpa(KEY, problem, level=1)
    games = nested.propose(problem, state)
    state = nested.absorb(problem, state, games, problem.score(games.state))
    assert int(nested.result(state).score) == 10**9 + 1
    with pytest.raises(ValueError, match="range of int32"):
        nested.absorb(problem, state, games, np.full(32, 2**40))
