"""Nested search on published optima, against C++, and its three algorithms against each other.

taskset -c 0 python -m scripts.bench_nested tsptw|schur|speed|algorithms

JAXMC_TSPTW is a directory of NAME.txt instances with a best_known.csv. `speed` needs JAXMC_CPP, a
program that takes INSTANCE PLAYOUTS ITERATIONS, runs level 3, and prints its playouts per second.
"""

import csv
import functools
import itertools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import jaxmc
from jaxmc.problems import TSPTW, WeakSchur
from scripts.common.measurement import (
    format_mean_and_error,
    print_header,
    print_row,
    run_selected_benchmark,
    time_call,
)
from scripts.common.selection_tasks import load_unlimited_task

KEYS = [jax.random.key(seed) for seed in range(100, 120)]
ROUNDING = 0.0051  # best known costs are published to two decimals


def get_instance_path(name: str) -> Path:
    return Path(os.environ["JAXMC_TSPTW"], f"{name}.txt")


def compute_tour_cost(name: str, tour: list[int]) -> float:
    """Return a tour's float64 cost from the instance file, or infinity if it is infeasible."""
    count, *numbers = np.array(get_instance_path(name).read_text().split(), float)
    nodes = int(count)
    travel, windows = (
        np.reshape(numbers[: nodes**2], (nodes, -1)),
        np.reshape(numbers[nodes**2 :], (-1, 2)),
    )
    clock = cost = 0.0
    for origin, destination in itertools.pairwise([0, *tour, 0]):
        clock, cost = (
            max(clock + travel[origin, destination], windows[destination, 0]),
            cost + travel[origin, destination],
        )
        if clock > windows[destination, 1]:
            return np.inf
    return cost if sorted(tour) == list(range(1, nodes)) else np.inf


def compute_partition_size(parts: list[list[int]]) -> int:
    """Return the number of integers in a weak Schur partition, or 0 if it is invalid."""
    members = sorted(itertools.chain(*parts))
    has_sum = any(x + y in part for part in parts for x, y in itertools.combinations(part, 2))
    return 0 if has_sum or members != list(range(1, len(members) + 1)) else len(members)


def bench_tsptw() -> None:
    print_header(
        "Instance", "Cost", "Gap, %", "Compiling, s", "Found at, s", "Ended at, s", "Playouts"
    )
    with get_instance_path("best_known").with_suffix(".csv").open() as file:
        known = {line["instance"]: float(line["best_known_cost"]) for line in csv.DictReader(file)}
    costs = []
    for name, best in known.items():
        jax.clear_caches()
        result = jaxmc.solve(KEYS[0], TSPTW.from_file(get_instance_path(name)))
        costs.append(compute_tour_cost(name, result.moves.tolist()))
        times = result.seconds[[0, np.argmax(result.history), -1]].round(1)
        print_row(
            name, f"{costs[-1]:.2f}", f"{100 * (costs[-1] / best - 1):.2f}", *times, result.playouts
        )
    found_costs, best_known_costs = np.array(costs), np.array(list(known.values()))
    best_known_count = np.sum(found_costs <= best_known_costs + ROUNDING)
    print(f"{np.isfinite(found_costs).sum()} feasible, {best_known_count} best known,")
    print(f"mean gap {100 * np.mean(found_costs / best_known_costs - 1):.3f}%")


def bench_schur() -> None:
    print_header("Parts", "Search", "Sizes: keys", "First call, s", "Later calls, median s")
    for parts, name, search, keys in [
        (3, "nmcs, level 2", jaxmc.nmcs, KEYS),
        (3, "nrpa, level 3", functools.partial(jaxmc.nrpa, level=3, iterations=20), KEYS),
        (4, "solve, until 66", functools.partial(jaxmc.solve, target=66), KEYS),
        (5, "solve, 60 s", functools.partial(jaxmc.solve, time_limit=60, target=196), KEYS[:3]),
    ]:
        problem = WeakSchur(parts)
        seconds, results = zip(*(time_call(search, key, problem) for key in keys), strict=True)
        sizes = [compute_partition_size(problem.partition(result.moves)) for result in results]
        counts = ", ".join(f"{size}: {sizes.count(size)}" for size in sorted(set(sizes)))
        print_row(parts, name, counts, f"{seconds[0]:.1f}", f"{np.median(seconds[1:]):.2f}")


def bench_speed() -> None:
    print_header("Playouts", "C++", "Inverse CDF", "Ratio", "Categorical", "Ratio", "Compiling, s")
    path, draws = get_instance_path("rc_204.1"), ("inverse_cdf", "categorical")
    problems = [TSPTW.from_file(path, prune=False, draw=draw) for draw in draws]
    for batch, iterations in (1, 100), (32, 40), (128, 25), (1024, 10):
        search = functools.partial(
            jaxmc.stabilized_nrpa, level=3, iterations=iterations, playouts=batch
        )
        first = [time_call(search, KEYS[0], problem)[0] for problem in problems]
        command, rates = [os.environ["JAXMC_CPP"], path, str(batch), str(iterations)], []
        for key in KEYS[1:6]:
            jaxmc_rates = [
                batch * iterations**2 / time_call(search, key, problem)[0] for problem in problems
            ]
            rates.append([float(subprocess.check_output(command).split()[0]), *jaxmc_rates])
        cpp_rate, *jaxmc_rates = np.median(rates, axis=0)
        cells = itertools.chain(
            *((f"{round(rate, -2):,.0f}", f"{rate / cpp_rate:.2f}") for rate in jaxmc_rates)
        )
        print_row(
            batch,
            f"{round(cpp_rate, -2):,.0f}",
            *cells,
            f"{first[0] - batch * iterations**2 / jaxmc_rates[0]:.1f}",
        )


def bench_algorithms() -> None:
    """Compare level-2 NMCS with NRPA variants, at equal playouts and at equal time."""
    print_header(
        "Problem", "Search", "Equal playouts", "Playouts", "s", "Equal time", "Playouts", "s"
    )
    task = load_unlimited_task("sonar, LR", 100)
    scorer = jaxmc.cv_scorer(task.model, task.X, task.y, backend="device")
    problems = {name: TSPTW.from_file(get_instance_path(name)) for name in ("rc_207.1", "rc_208.1")}
    for name, problem in (problems | {"sonar": jaxmc.FeatureSubsets(scorer)}).items():
        playouts, seconds, cells = run_over_keys(problem, functools.partial(jaxmc.nmcs, level=2))
        print_row(name, "NMCS", *cells, *cells)
        for batch in 1, 4, 32:
            _, elapsed_seconds, equal_playouts = run_over_keys(
                problem, make_search(batch, playouts)
            )
            _, _, equal_time = run_over_keys(
                problem, make_search(batch, playouts * seconds / elapsed_seconds)
            )
            print_row(
                name, "NRPA" if batch == 1 else f"Stabilized, {batch}", *equal_playouts, *equal_time
            )


def make_search(batch: int, playouts: float) -> Callable:
    """With a batch of one, Stabilized NRPA at level 3 is NRPA at level 2."""
    iterations = round(np.sqrt(playouts / batch))
    return functools.partial(jaxmc.stabilized_nrpa, level=3, iterations=iterations, playouts=batch)


def run_over_keys(problem: jaxmc.Problem, search: Callable) -> tuple[float, float, list[str]]:
    """Return the mean playout count, the mean seconds, and the formatted table cells."""
    time_call(search, jax.random.key(0), problem)
    times, results = zip(*(time_call(search, key, problem) for key in KEYS), strict=True)
    scores = np.array([result.score for result in results])
    playouts, seconds = np.mean([result.playouts for result in results]), np.mean(times)
    if isinstance(problem, TSPTW):
        costs = -scores[np.asarray(problem.is_feasible(scores))]
        infeasible_suffix = f", {len(KEYS) - len(costs)} late" if len(costs) < len(KEYS) else ""
        result = format_mean_and_error(costs) + infeasible_suffix
    else:
        result = format_mean_and_error(100 * scores)
    return playouts, seconds, [result, f"{round(playouts, -2):,.0f}", f"{seconds:.2f}"]


if __name__ == "__main__":
    run_selected_benchmark(__doc__, bench_tsptw, bench_schur, bench_speed, bench_algorithms)
