"""Integer scores stay exact, targets are compared in the scores' dtype, and draws are legal."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc

KEY = jax.random.key(1)
WEIGHTS = np.array([3, -5, 7, -2, 4, -6])  # the best sum is 14


class SubsetSum:
    num_codes, max_steps = 12, 1

    def __init__(self, offset):
        self.offset = offset

    def root(self):
        return jnp.full(6, -1)

    def moves(self, state):
        return jaxmc.Moves(jnp.arange(12).reshape(6, 2))

    def play(self, state, actions):
        return actions

    def done(self, state):
        return state[0] >= 0

    def score(self, states):
        return self.offset + (states @ WEIGHTS).astype(self.offset.dtype)


@pytest.mark.parametrize("search", [jaxmc.nrpa, jaxmc.stabilized_nrpa, jaxmc.nmcs])
@pytest.mark.parametrize("offset", [np.int32(-(2**30)), np.uint32(2**32 - 100)])
def test_searches_separate_integers_that_float32_merges(search, offset):
    result = search(KEY, SubsetSum(offset))
    assert int(result.score) == int(offset) + 14
    assert result.moves.tolist() == (WEIGHTS > 0).tolist()


def test_unsigned_zero_is_a_score():
    class Zero(SubsetSum):
        def score(self, states):
            return jnp.zeros(len(states), jnp.uint32)

    result = jaxmc.stabilized_nrpa(KEY, Zero(None), level=1)
    assert (result.status, result.score) == (jaxmc.Status.OK, 0)


@pytest.mark.parametrize(
    ("offset", "target", "expected"),
    [
        (np.int32(2**30), 2**30 + 14, "target"),
        (np.int32(2**30), 2**30 + 15, "max_playouts"),
        (np.int32(2**30), 2**30 + 14.5, "max_playouts"),
        (np.int32(0), 2**40, "max_playouts"),
        (np.float32(300.3), 314.3, "target"),  # float32 rounds this target down
        (np.float32(300.3), 314.301, "max_playouts"),
    ],
)
def test_solve_reports_only_a_reached_target(offset, target, expected):
    solution = jaxmc.solve(KEY, SubsetSum(offset), None, max_playouts=48_000, target=target)
    assert solution.stopped == expected
    assert (solution.playouts < 48_000) == (expected == "target")
    assert solution.history[-1] == solution.score.item() == (offset + 14).item()


def test_solve_refuses_nan_target():
    with pytest.raises(ValueError, match="target"):
        jaxmc.solve(KEY, SubsetSum(np.int32(0)), target=np.nan)


@pytest.mark.parametrize("action", [1, 2, -3])
def test_illegal_draw_is_reported(action):
    class IllegalDraw(SubsetSum):
        def moves(self, state):
            return jaxmc.Moves(jnp.arange(12).reshape(6, 2), jnp.arange(12).reshape(6, 2) != 5)

        def draw(self, key, logits):
            return jax.random.categorical(key, logits).at[2].set(action)

    problem = IllegalDraw(np.int32(0))
    with pytest.raises(ValueError, match=r"problem\.draw"):
        jaxmc.check_problem(problem)
    with pytest.raises(ValueError, match=r"problem\.draw"):
        jaxmc.solve(KEY, problem)
    with pytest.warns(UserWarning, match=r"problem\.draw"):
        result = jaxmc.stabilized_nrpa(KEY, problem, level=1)
    assert (result.status, result.score) == (jaxmc.Status.NOT_FINITE, -(2**31))
