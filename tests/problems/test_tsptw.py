import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmc
from jaxmc.nested import scored_playouts
from jaxmc.problems import TSPTW

NODES = 6
TOURS = np.array(list(itertools.permutations(range(1, NODES))), np.int32)


def make_instance(seed, unit=1.0):
    """Whole-number legs that break the triangle inequality, so many arrivals are just in time."""
    rng = np.random.default_rng(seed)
    travel, feasible_tour = rng.integers(0, 12, (NODES, NODES)), np.r_[0, rng.choice(TOURS), 0]
    arrival = np.zeros(NODES, int)
    arrival[feasible_tour[1:]] = travel[feasible_tour[:-1], feasible_tour[1:]].cumsum()
    windows = arrival[:, None] + rng.integers(0, 15, (NODES, 2)) * [-1, 1]
    windows[0, 0] = 0
    return travel * unit, np.maximum(windows, 0) * unit


def evaluate_tour(travel, windows, tour):
    clock = cost = misses = 0
    for origin, destination in itertools.pairwise([0, *tour, 0]):
        clock = max(clock + travel[origin, destination], windows[destination, 0])
        cost, misses = (
            cost + travel[origin, destination],
            misses + (clock > windows[destination, 1]),
        )
    return cost, misses


@jax.jit
def replay_all_tours(problem):
    """Every tour's score, and whether all its moves are legal."""

    def visit(state, node):
        return problem.play(state, node[None]), problem.moves(state).legal[0, node]

    states, legal = jax.vmap(lambda tour: jax.lax.scan(visit, problem.root(), tour))(TOURS)
    return problem.score(states), legal.all(axis=1)


@given(st.integers(0, 2**31 - 1), st.sampled_from([1.0, 0.1, 1e-4, 1e6]))
def test_scores_match_exact_arithmetic_and_pruning_keeps_feasible_tours(seed, unit):
    cost, misses = np.array([evaluate_tour(*make_instance(seed), tour) for tour in TOURS]).T
    problem, feasible = TSPTW(*make_instance(seed, unit)), misses == 0
    scores, legal = jax.device_get(replay_all_tours(problem))
    np.testing.assert_array_equal(problem.is_feasible(scores), feasible)
    np.testing.assert_allclose(scores[feasible], -cost[feasible] * unit, rtol=1e-6)
    assert legal[feasible].all()


def test_pruning_removes_most_late_tours_and_is_optional():
    assert replay_all_tours(TSPTW(*make_instance(0)))[1].mean() < 0.5
    assert replay_all_tours(TSPTW(*make_instance(0), prune=False))[1].all()


@pytest.mark.parametrize("placeholder", [1e9, np.inf])
def test_huge_deadlines_and_forbidden_legs_keep_resolution(placeholder):
    travel, windows = make_instance(1)
    travel, windows = travel + 0.001, windows + np.array([0, 9])
    travel[1, 2], windows[:, 1] = placeholder, windows[:, 1] + 12
    windows[[0, 3], 1] = placeholder
    exact = np.array([evaluate_tour(travel, windows, tour) for tour in TOURS])
    usable = (exact[:, 1] == 0) & (exact[:, 0] < 1e9)
    scores = np.asarray(replay_all_tours(TSPTW(travel, windows))[0])
    assert usable.any() and scores[~usable].max() < scores[usable].min()
    np.testing.assert_allclose(scores[usable], -exact[usable, 0], rtol=1e-6)


def test_search_finds_best_tour_of_file_with_bom_and_crlf(tmp_path):
    travel, windows = make_instance(2)
    rows = ["\t".join(map(str, row)) for row in [[NODES], *travel, [], *windows]]
    (path := tmp_path / "a.txt").write_bytes("\r\n".join([*rows, "# a note"]).encode("utf-8-sig"))
    result = jaxmc.stabilized_nrpa(jax.random.key(0), TSPTW.from_file(path), 3, 10, 64)
    best = min(evaluate_tour(travel, windows, tour)[::-1] for tour in TOURS)
    assert evaluate_tour(travel, windows, result.moves.tolist())[::-1] == best == (0, -result.score)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "plain numbers"),
        ("2 0 1,5 1 0 0 9 0 9", "1,5"),
        ("2 0 1 1 0 0 9 0", "7 numbers, not 8"),
        ("2 0 -1 1 0 0 9 0 9", "negative"),
        ("2 0 nan 1 0 0 9 0 9", "NaN"),
        ("2 0 1 1 0 0 1700000009 1700000000 1700000000", "too far"),
        ("2 0 1 1 0 0 9 5 4", "node 1"),
    ],
)
def test_invalid_file_raises_with_cause(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        TSPTW.from_file(tmp_path / "a.txt")


@pytest.mark.optimised
def test_score_is_the_rounded_exact_travel_time():
    """Otherwise `solve` can miss a `target` that equals the cost of the optimal tour."""
    travel = np.random.default_rng(0).uniform(1, 100, (20, 20)).round(2)
    problem = TSPTW(travel, [[0, np.inf]] * 20)
    policy = np.zeros(problem.num_codes)
    games, scores = scored_playouts(problem, jax.random.key(0), policy, count=64)
    tours = np.pad(games.moves, ((0, 0), (1, 1)))
    expected = -travel[tours[:, :-1], tours[:, 1:]].sum(axis=1)
    np.testing.assert_array_equal(scores, expected.astype(np.float32))
