"""Time `sweep`'s overhead and speedup on two idle cores:  python -m scripts.bench_sweep cores"""

import functools
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import jaxmc
from scripts.common.measurement import (
    get_peak_mebibytes,
    print_header,
    print_row,
    run_selected_benchmark,
    start_process,
    time_call,
)
from scripts.common.workloads import WORKLOADS, run_baal

SEEDS, REPEATS = 20, 5
Experiment = Callable[[jax.Array], dict[str, jax.Array]]


def run_tiny(key: jax.Array) -> dict[str, jax.Array]:
    return {"value": jax.random.normal(key, (1000,)).mean()}


def time_sweep(
    experiment: Experiment, seeds: int, root_seed: int, saved: bool = False
) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as directory:
        out, key = directory if saved else None, jax.random.key(root_seed)
        return time_call(
            lambda: jaxmc.sweep(experiment, key, seeds, out=out, progress=False)["value"]
        )


@functools.cache
def get_jit_vmap(experiment: Experiment) -> Callable[[jax.Array], Any]:
    return jax.jit(jax.vmap(experiment))


def time_jit_vmap(experiment: Experiment, seeds: int, root_seed: int) -> tuple[float, Any]:
    return time_call(get_jit_vmap(experiment), jax.random.split(jax.random.key(root_seed), seeds))


def bench_cores() -> None:
    """Interleave the processes' runs, so that changes in system load affect them equally."""
    print_header(
        "Experiment", "One core, rows/s", "Two cores, ratio", "Two processes, ratio", "Equal bits"
    )
    with (
        start_process(slice(1)) as first_core,
        start_process(slice(1, 2)) as second_core,
        start_process(slice(2)) as both_cores,
        ThreadPoolExecutor(2) as threads,
    ):

        def time_round(experiment: Experiment, root_seed: int) -> tuple[float, float, float, bool]:
            (one_core_seconds, values), (two_core_seconds, two_core_values) = (
                call(time_sweep, experiment, SEEDS, root_seed) for call in (first_core, both_cores)
            )
            # A process on each core, with half the seeds, gives the upper bound of the speedup.
            half_seconds = threads.map(
                lambda call: call(time_sweep, experiment, SEEDS // 2, root_seed)[0],
                (first_core, second_core),
            )
            return (
                SEEDS / one_core_seconds,
                one_core_seconds / two_core_seconds,
                one_core_seconds / max(half_seconds),
                values.tobytes() == two_core_values.tobytes(),
            )

        for experiment in WORKLOADS:
            rounds = np.array(
                [time_round(experiment, root_seed) for root_seed in range(100, 101 + REPEATS)]
            )
            medians = np.median(rounds[1:, :3], axis=0).round(2)
            print_row(experiment.__name__, *medians, rounds[:, 3].all())


def bench_overhead() -> None:
    """Compare with `jit(vmap(...))` over all seeds, on one core, in separate processes."""
    titles = "By hand, s", "`sweep`, ratio", "With `out`, ratio", "First call, s (by hand)"
    print_header("Experiment", "Seeds", *titles)
    for experiment, seeds in [*((workload, SEEDS) for workload in WORKLOADS), (run_tiny, 100)]:
        with start_process(slice(1)) as baseline_process, start_process(slice(1)) as sweep_process:
            cold_seconds, *warm_rounds = np.array(
                [
                    [
                        baseline_process(time_jit_vmap, experiment, seeds, root_seed)[0],
                        sweep_process(time_sweep, experiment, seeds, root_seed)[0],
                        sweep_process(time_sweep, experiment, seeds, root_seed, True)[0],
                    ]
                    for root_seed in range(100, 101 + REPEATS)
                ]
            )
        baseline, *ratios = np.median(
            [[seconds[0], *seconds[1:] / seconds[0]] for seconds in warm_rounds], axis=0
        )
        first = f"{cold_seconds[1]:.1f} ({cold_seconds[0]:.1f})"
        print_row(experiment.__name__, f"{seeds:,}", f"{baseline:.3g}", *np.round(ratios, 2), first)


def bench_memory() -> None:
    print_header("Experiment", "Seeds", "`sweep`, peak MiB", "By hand, peak MiB")
    for experiment, seeds in (
        (run_baal, SEEDS),
        (run_baal, 10 * SEEDS),
        (run_tiny, 10**4),
        (run_tiny, 10**5),
    ):
        peaks = []
        for method in time_sweep, time_jit_vmap:
            with start_process(slice(1)) as call:
                call(method, experiment, seeds, 100)
                peaks.append(f"{call(get_peak_mebibytes):,.0f}")
        print_row(experiment.__name__, f"{seeds:,}", *peaks)


if __name__ == "__main__":
    run_selected_benchmark(__doc__, bench_cores, bench_overhead, bench_memory)
