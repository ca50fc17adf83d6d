"""Time and memory of every public entry point, at a usual size and at ten times it.

taskset -c 0 python -m scripts.bench_entry_points [NAME ...]
"""

import inspect
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import jaxmc
from scripts.common import entry_points
from scripts.common.measurement import (
    get_peak_mebibytes,
    print_header,
    print_row,
    start_process,
    time_call,
)

CASES = {
    name: case
    for name, case in vars(entry_points).items()
    if inspect.isfunction(case) and case.__module__ == entry_points.__name__ and name[0] != "_"
}


def measure_case(name: str, scale: int) -> list[str]:
    """The first call in a process, a second on new data, and the peak memory."""
    call = CASES[name](scale)
    (cold, _), (warm, result) = time_call(call, 100), time_call(call, 101)
    jaxmc.check(getattr(result, "status", 0))
    peak = max(get_peak_mebibytes(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
    return [f"{cold:.1f}", f"{warm:.2g}" if warm < 10 else f"{warm:.0f}", f"{peak:,.0f}"]


def print_startup_times() -> None:
    print_header("Start-up", "Median of nine, s")
    for title, command in {
        "`jaxmc --help`": [Path(sys.executable).with_name("jaxmc"), "--help"],
        "`import jax`": [sys.executable, "-c", "import jax"],
        "`import jax, jaxmc`": [sys.executable, "-c", "import jax, jaxmc"],
        "The same, and `jaxmc.nrpa`": [sys.executable, "-c", "import jax, jaxmc; jaxmc.nrpa"],
    }.items():
        seconds = []
        for _ in range(9):
            start_time = time.perf_counter()
            subprocess.run(command, capture_output=True, check=True)
            seconds.append(time.perf_counter() - start_time)
        print_row(title, f"{np.median(seconds):.2f}")


if __name__ == "__main__":
    print_header(
        "Entry point", "Usual size", "Cold, s", "Warm, s", "MiB", "10x: cold", "Warm", "MiB"
    )
    for name in sys.argv[1:] or CASES:
        cells = []
        for scale in 1, 10:
            with (
                tempfile.TemporaryDirectory() as cache,
                start_process(XDG_CACHE_HOME=cache) as call,
            ):
                cells += call(measure_case, name, scale)
        title = (
            name.replace("_", " ") if "_in_" in name or "_on_" in name or "jaxmc" in name else name
        )
        print_row(title, CASES[name].__doc__, *cells)
    if not sys.argv[1:]:
        print_startup_times()
