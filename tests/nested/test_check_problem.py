import jax.numpy as jnp
import pytest

from jaxmc import Moves, PolicyRow, check_problem
from tests.nested.toy_problems import Coins


class ShortCoins(Coins):
    length = max_steps = 4


def inject_at_step_two(state, faulty, valid):
    return jnp.where(state["tosses"] == 2, faulty, valid)


CODES = jnp.array([[0, 1]])
FAULTS = {
    r"moves \[1, 1\], there is no legal move": {
        "moves": lambda _, state: Moves(CODES, inject_at_step_two(state, False, True))
    },
    r"moves \[1, 1\], .* code 2, which is out of range": {
        "moves": lambda _, state: Moves(CODES + inject_at_step_two(state, 1, 0))
    },
    "code -2, which is out of range": {
        "moves": lambda _, state: Moves(PolicyRow(inject_at_step_two(state, -1, 0), 2)),
        "draw": "inverse_cdf",
    },
    "bias of NaN": {
        "moves": lambda _, state: Moves(CODES, bias=inject_at_step_two(state, jnp.nan, 0))
    },
    "has not ended, though max_steps is 3": {"max_steps": 3},
    r"state\['lost'\] went from \(\) to \(1,\)": {
        "play": lambda _, state, actions: state | {"lost": actions == 0}
    },
    "changed the state's structure": {"play": lambda _, state, actions: {"tosses": 1}},
    r"moves \[0\], problem.score is NaN": {"score": lambda _, s: jnp.sqrt(s["tosses"] - 2)},
    "minus infinity for all": {"score": lambda _, s: -jnp.inf * s["tosses"]},
    r"state\['lost'\] went from bool to int32": {
        "play": lambda _, state, actions: state | {"lost": actions[0]}
    },
    "must be booleans": {"moves": lambda _, state: Moves(CODES, ~CODES)},
    "true at the root": {"done": lambda _, state: True},
    "multiple of 3": {"moves": lambda _, state: Moves(PolicyRow(0, 3))},
    "code_bias must have shape": {"code_bias": jnp.zeros(3)},
    "plain Python": {"done": lambda _, state: state["lost"] or state["tosses"] == 4},
    "must return jaxmc.Moves": {"moves": lambda _, state: CODES},
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_reported(message):
    with pytest.raises((ValueError, TypeError), match=message):
        check_problem(type("Faulty", (ShortCoins,), FAULTS[message])())


def test_valid_problem_passes_with_any_values_in_illegal_moves():
    moves = Moves(jnp.array([[0, 1, 9]]), jnp.arange(3)[None] < 2, jnp.array([[0, 0, jnp.nan]]))
    problem = type("Valid", (ShortCoins,), {"moves": lambda *_: moves})()
    assert check_problem(problem) is None
    assert check_problem(problem, games=8) is None
