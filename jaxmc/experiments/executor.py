"""Distributing chunks over cores, devices and processes."""

import functools
import importlib.metadata
import math
import os
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np

import jaxmc
from jaxmc._validation import as_count
from jaxmc.experiments.compilation import ChunkCompiler
from jaxmc.experiments.process_group import ProcessGroup
from jaxmc.experiments.program import Experiment, Program
from jaxmc.experiments.table import ColumnDict

# A row whose largest array has this many elements saturates the device.
_CPU_SATURATION_SIZE, _ACCELERATOR_SATURATION_SIZE = 2**19, 2**28
_MAX_CPU_WIDTH, _MAX_ACCELERATOR_WIDTH = 64, 1024


class ChunkRunner(NamedTuple):
    """`run_chunks` maps `[chunks]` first seeds and settings to `[chunks, width, ...]` outputs."""

    run_chunks: Callable[[np.ndarray, ColumnDict], ColumnDict]
    chunks_per_call: int
    thread_count: int  # the number of concurrent callers


class SweepExecutor:
    """The devices of a sweep. Chunks are sharded over accelerators, and threaded over CPU cores.

    XLA optimizes a sharded program differently, so sharding over CPU devices would change the bits.
    """

    def __init__(
        self, experiment: Experiment, devices: Sequence[Any] | None, n_jobs: int | None
    ) -> None:
        self._devices = list(jax.devices() if devices is None else devices)
        self.processes = ProcessGroup(self._devices)
        self._local_devices = [d for d in self._devices if d.process_index == jax.process_index()]
        self._is_cpu = _is_cpu(self._local_devices[0])
        self._n_jobs = None if n_jobs in (None, -1) else as_count("n_jobs", n_jobs)
        self._core_count = joblib.cpu_count()
        self._xla_thread_count = max(self._core_count, jax.local_device_count())
        self._compiler = ChunkCompiler(experiment)

    def describe_environment(self) -> dict[str, Any]:
        """Return the versions, hardware and options that determine a row's bits."""
        versions = {"jaxmc": jaxmc.__version__, "python": platform.python_version()}
        return {
            "versions": versions | _get_package_versions(),
            "system": f"{platform.system()} {platform.machine()}",
            "simd": np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", []),
            "devices": [device.device_kind for device in self._devices],
            "processes": self.processes.count,
            "threads": self._xla_thread_count,
            "x64": jax.enable_x64.value,
            "XLA_FLAGS": os.environ.get("XLA_FLAGS", ""),
        }

    def choose_width(self, program: Program, seed_count: int) -> int:
        """Return the rows per chunk. On the CPU this depends on the program alone."""
        if not self._is_cpu:
            max_width = max(1, _ACCELERATOR_SATURATION_SIZE // program.max_array_size)
            seeds_per_device = math.ceil(seed_count / len(self._devices))
            return min(max_width, _MAX_ACCELERATOR_WIDTH, seeds_per_device)
        if program.inspector.has_callback:  # the host would also compute every padding row
            return 1
        # Width amortizes each operation's fixed cost but adds padding. A square root balances both.
        exponent = math.floor(math.log2(_CPU_SATURATION_SIZE / program.max_array_size) / 2)
        return min(2 ** max(exponent, 0), _MAX_CPU_WIDTH)

    def build_runner(
        self, program: Program, key: jax.Array, width: int, traced: ColumnDict
    ) -> ChunkRunner:
        """Compile `program` for settings with the types of `traced`. Every process must call it."""
        processes, is_x64 = self.processes, jax.enable_x64.value
        device_count = 1 if self._is_cpu else processes.reduce_min(len(self._local_devices))
        devices = self._local_devices[:device_count]
        thread_count = processes.reduce_min(self._choose_thread_count(program))
        with processes.propagate_errors():
            executable = self._compiler.get_executable(program, key, width, traced, devices)
        key_data = np.asarray(jax.random.key_data(key))

        def run_local(first_seeds: np.ndarray, settings: ColumnDict) -> ColumnDict:
            with jax.enable_x64(is_x64):  # the option may be local to the caller's thread
                return jax.device_get(executable(key_data, first_seeds, settings))

        def run_distributed(first_seeds: np.ndarray, settings: ColumnDict) -> ColumnDict:
            def run_shard(thread_index: int) -> ColumnDict:
                start = (processes.rank * thread_count + thread_index) * device_count
                indices = slice(start, start + device_count)
                return run_local(*jax.tree.map(lambda a: a[indices], (first_seeds, settings)))

            with processes.propagate_errors(), ThreadPoolExecutor(thread_count) as pool:
                shards = list(pool.map(run_shard, range(thread_count)))
            with jax.enable_x64(is_x64):
                return processes.gather_arrays(jax.tree.map(lambda *a: np.concatenate(a), *shards))

        if processes.count == 1:
            return ChunkRunner(run_local, device_count, thread_count)
        return ChunkRunner(run_distributed, processes.count * thread_count * device_count, 1)

    def run_local_chunk(
        self, program: Program, key: jax.Array, width: int, first_seed: int, traced: ColumnDict
    ) -> ColumnDict:
        """Return the `[width, ...]` outputs of one chunk, computed by this process alone."""
        devices = self._local_devices[:1]
        executable = self._compiler.get_executable(program, key, width, traced, devices)
        key_data = np.asarray(jax.random.key_data(key))
        settings = {name: value[None] for name, value in traced.items()}
        outputs = executable(key_data, np.array([first_seed], np.uint32), settings)
        return {name: np.asarray(rows)[0] for name, rows in outputs.items()}

    def _choose_thread_count(self, program: Program) -> int:
        # A callback may not be thread-safe.
        if not self._is_cpu or (program.inspector.has_callback and self._n_jobs is None):
            return 1
        # An FFT blocks on XLA's thread pool, so one on every thread would deadlock.
        limit = max(1, self._xla_thread_count // 2) if program.has_fft else self._core_count
        return min(limit, self._core_count, self._n_jobs or self._core_count)


def _is_cpu(device: Any) -> bool:
    return bool(device.platform == "cpu")


@functools.cache
def _get_package_versions() -> dict[str, str]:
    packages = "jax", "jaxlib", "numpy", "optax", "scikit-learn", "scipy"
    return {package: importlib.metadata.version(package) for package in packages}
