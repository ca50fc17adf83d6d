"""Compare active learners with peers:  taskset -c 0 python -m scripts.bench_active pools"""

import time
from typing import Any

import jax
import numpy as np
from skactiveml.pool import MonteCarloEER
from sklearn.preprocessing import add_dummy_feature

import jaxmc
from scripts.common import active_peers as peers
from scripts.common import active_tasks as tasks
from scripts.common.active_runs import run_pool, run_search, run_simulator
from scripts.common.active_tasks import LABELS, SEEDS, load_task
from scripts.common.measurement import (
    format_mean_and_error,
    print_header,
    print_row,
    run_selected_benchmark,
    start_process,
    time_call,
)


def print_mean_ratio(ratios: list[float]) -> None:
    print(f"\nGeometric mean of the ratios: {np.exp(np.log(ratios).mean()):.2f}\n")


def find_best_peer(results: list[dict[str, Any]], sign: int = 1) -> tuple[str, float]:
    means = {name: float(np.mean([result[name] for result in results])) for name in results[0]}
    return min(means.items(), key=lambda item: sign * item[1])


def format_estimates(runs: list[Any], offset: float = 1.0) -> list[str]:
    """Return the final error, its estimate, their ratio, and how many intervals cover it."""
    errors = np.array([run.final_error for run in runs])
    estimates, lows, highs = np.array([run.estimate for run in runs]).T
    ratio = (estimates.mean() + offset) / (errors.mean() + offset)
    covered_count = np.sum((lows <= errors) & (errors <= highs))
    return [
        f"{errors.mean():.3g}",
        f"{estimates.mean():.3g}",
        f"{ratio:.2f}",
        f"{covered_count}/{len(runs)}",
    ]


ESTIMATE_TITLES = "Final error", "Estimate", "Their ratio", "Covered"


def bench_pools() -> None:
    for names in (tasks.FRESH_POOLS, tasks.OTHER_POOLS):
        print_header(
            "Pool",
            "Best peer",
            "Its error",
            "Ours",
            "Ratio",
            "Its learner, our rows",
            *ESTIMATE_TITLES,
        )
        ratios = []
        for name in names:
            peer, peer_error = find_best_peer([peers.run_pool_peers(name, s) for s in SEEDS[:4]])
            pools = [load_task(name, seed) for seed in SEEDS[:4]]
            runs = [run_pool(task, seed) for task, seed in zip(pools, SEEDS, strict=False)]
            errors = np.array([run.mean_error for run in runs])
            swapped = [
                peers.score_rows(peer.split(",")[0], task, run.rows)
                for task, run in zip(pools, runs, strict=True)
            ]
            ratios.append(errors.mean() / peer_error)
            cells = (
                f"{peer_error:.1f}",
                f"{errors.mean():.1f}",
                format_mean_and_error(errors / peer_error),
            )
            print_row(name, peer, *cells, f"{np.mean(swapped):.1f}", *format_estimates(runs))
        print_mean_ratio(ratios)


def bench_earlier() -> None:
    print_header("Pool", "Ours", *ESTIMATE_TITLES)
    for name in tasks.POOLS:
        runs = [run_pool(load_task(name, seed), seed, range(1, LABELS + 1)) for seed in SEEDS]
        print_row(
            name,
            format_mean_and_error(np.array([run.mean_error for run in runs])),
            *format_estimates(runs),
        )


def bench_earlier_peers() -> None:
    print_header("Pool", *peers.STRATEGIES)
    for name in tasks.POOLS:
        errors = [
            [peers.run_strategy(peer, name, seed) for peer in peers.STRATEGIES] for seed in SEEDS
        ]
        print_row(name, *np.mean(errors, axis=0).round(1))


def bench_simulators() -> None:
    for simulators in (tasks.SIMULATORS, tasks.OTHER_SIMULATORS):
        print_header("Function", "Peer", "Ours", "Ratio", *ESTIMATE_TITLES)
        ratios = []
        for name, simulator in simulators.items():
            peer_error = np.mean([peers.run_simulator_peer(name, seed) for seed in SEEDS[:6]])
            runs = [run_simulator(simulator, seed) for seed in SEEDS[:6]]
            errors = np.array([run.mean_error for run in runs])
            ratios.append(errors.mean() / peer_error)
            cells = (
                f"{peer_error:.3f}",
                f"{errors.mean():.3f}",
                format_mean_and_error(errors / peer_error),
            )
            print_row(name, *cells, *format_estimates(runs))
        print_mean_ratio(ratios)


def bench_regression() -> None:
    print_header("Pool", "Best peer", "Its error", "Ours", "Ratio", *ESTIMATE_TITLES)
    ratios = []
    for name in tasks.REGRESSION_POOLS:
        peer, peer_error = find_best_peer([peers.run_regression_peers(name, s) for s in SEEDS[:4]])
        runs = [run_pool(load_task(name, s, True), s, task="regression") for s in SEEDS[:4]]
        errors = np.array([run.mean_error for run in runs])
        ratios.append(errors.mean() / peer_error)
        cells = (
            f"{peer_error:.1f}",
            f"{errors.mean():.1f}",
            format_mean_and_error(errors / peer_error),
        )
        print_row(name, peer, *cells, *format_estimates(runs, offset=0))
    print_mean_ratio(ratios)


def bench_search() -> None:
    print_header("Pool", "Positives", "Best peer", "Its count", "Ours", "Ratio")
    ratios = []
    for name in tasks.RARE_POOLS:
        peer, peer_count = find_best_peer([peers.run_greedy_search(name, s) for s in SEEDS[:4]], -1)
        counts = np.array([run_search(name, seed) for seed in SEEDS[:4]])
        ratios.append(counts.mean() / peer_count)
        hidden_count = tasks.load_rare_task(name, 0)[1].sum() - 1
        print_row(
            name,
            hidden_count,
            peer,
            peer_count,
            counts.mean(),
            format_mean_and_error(counts / peer_count),
        )
    print_mean_ratio(ratios)


def time_queries(X: np.ndarray, y: np.ndarray, initial_count: int, scale: bool) -> list[str]:
    """Time each `ask` with its `tell`, and return the cells of a row."""
    start_time, seconds = time.perf_counter(), []
    learner = jaxmc.ActiveLearner(X, scale=scale)
    learner.tell(np.arange(initial_count), y[:initial_count])
    for _ in range(16 if initial_count else LABELS):
        learner.tell(asked := learner.ask(), y[asked])
        seconds.append(time.perf_counter() - start_time)
        start_time = time.perf_counter()
    error = 100 * np.mean(learner.predict(X[-4096:]) != y[-4096:])
    return [
        f"{seconds[0]:.1f}",
        f"{np.median(seconds[1:]):.2f}",
        f"{max(seconds[1:]):.2f}",
        f"{error:.1f}",
    ]


def time_pool(name: str) -> list[str]:
    task = load_task(name, SEEDS[0])
    return time_queries(task.X, task.y, 0, True)


def time_embeddings(label_count: int) -> list[str]:
    generator = np.random.default_rng(0)
    X = generator.standard_normal((100_000, 384), np.float32)
    y = X @ generator.standard_normal(384, np.float32) > 0
    return time_queries(X, y, label_count - 8, False)


def bench_speed() -> None:
    print_header("Pool", "First, s", "Median, s", "Slowest, s", "Error on the pool, %")
    with start_process() as call:
        print_row("breast cancer", *call(time_pool, "breast cancer"))
    for label_count in (500, 4000):
        with start_process() as call:
            print_row(f"100,000 x 384, {label_count:,} labels", *call(time_embeddings, label_count))


def bench_one_step() -> None:
    """Rate every unlabelled row by its expected error, after 20 random labels."""
    print_header("Pool", "`MonteCarloEER`, s", "`ExpectedErrorReduction`, ms", "Ratio")
    strategy = jaxmc.ExpectedErrorReduction(family=jaxmc.Linear(noise=0.3))
    for name in tasks.POOLS[:4]:
        jaxmc_seconds, peer_seconds = [], []
        for seed in SEEDS[:4]:
            task = load_task(name, seed)
            known = peers.mask_labels(task, list(range(20)))
            pool, labels = add_dummy_feature(task.X), np.nan_to_num(2 * known - 1)
            jaxmc_seconds.append(time_call(strategy.query, jax.random.key(seed), pool, labels)[0])
            peer_seconds.append(
                time_call(MonteCarloEER().query, task.X, known, peers.make_logistic(task, seed))[0]
            )
        jaxmc_median, peer_median = np.median(jaxmc_seconds[1:]), np.median(peer_seconds[1:])
        print_row(
            name,
            f"{peer_median:.1f}",
            f"{1000 * jaxmc_median:.1f}",
            f"{peer_median / jaxmc_median:.0f}",
        )


if __name__ == "__main__":
    run_selected_benchmark(
        __doc__,
        bench_pools,
        bench_earlier,
        bench_earlier_peers,
        bench_simulators,
        bench_regression,
        bench_search,
        bench_speed,
        bench_one_step,
    )
