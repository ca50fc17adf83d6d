"""Timing, memory and table output for the benchmarks."""

import argparse
import contextlib
import multiprocessing
import os
import platform
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxmc

COST_TITLES = "Compiling, s", "Warm, s", "Working memory, MiB"


def time_call(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Return the elapsed seconds until the output is ready, and the output."""
    start_time = time.perf_counter()
    output = jax.block_until_ready(function(*args))
    return time.perf_counter() - start_time, output


@contextlib.contextmanager
def start_process(cores: slice = slice(None), **environment: str) -> Iterator[Callable[..., Any]]:
    """Yield `call(function, *arguments)`, which runs in a new process. Linux only."""
    allowed = sorted(os.sched_getaffinity(0))[cores]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with mock.patch.dict(os.environ, environment):
            pool.submit(os.sched_setaffinity, 0, allowed).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def get_peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB


def measure_costs(kernel: Callable[[jax.Array, Any], Any], data: Any) -> list[str]:
    """Return the `COST_TITLES` cells of `kernel(key, data)`, whose result has a status."""
    jax.clear_caches()
    compiling, compiled = time_call(
        lambda: jax.jit(kernel).lower(jax.random.key(0), data).compile()
    )
    runs = [time_call(compiled, jax.random.key(seed), data) for seed in range(4)]
    jaxmc.check(np.array([result.status for _, result in runs]))
    warm = np.median([seconds for seconds, _ in runs[1:]])
    memory = compiled.memory_analysis().temp_size_in_bytes / 2**20
    return [f"{compiling:.1f}", f"{warm:.2f}", f"{memory:.0f}"]


def compute_standard_error(values: np.ndarray) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def format_mean_and_error(values: np.ndarray) -> str:
    return f"{np.mean(values):.2f} ± {compute_standard_error(values):.2f}"


def print_header(*titles: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def run_selected_benchmark(description: str | None, *parts: Callable[[], None]) -> None:
    """Run the `bench_PART` function whose PART is given on the command line."""
    by_name = {part.__name__.removeprefix("bench_"): part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("part", choices=by_name)
    part = by_name[parser.parse_args().part]
    device = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {device}")
    part()
