"""Running an experiment for every seed and grid point, in chunks that are saved and resumed."""

import contextlib
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxmc._validation import as_count, is_traced
from jaxmc.experiments.chunk_store import Chunk, ChunkStore
from jaxmc.experiments.executor import SweepExecutor
from jaxmc.experiments.grid import MAX_ROWS, Grid, normalize_seeds
from jaxmc.experiments.process_group import ProcessGroup
from jaxmc.experiments.program import Experiment
from jaxmc.experiments.state import SweepState
from jaxmc.experiments.table import ColumnDict, Table
from jaxmc.experiments.verification import ChunkLoader

_MAX_WIDTH = 2**20


def sweep(
    experiment: Experiment,
    key: jax.Array,
    seeds: int | Sequence[int] = 100,
    grid: Mapping[str, Any] | None = None,
    static: str | Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
    *,
    version: str | int | None = None,
    width: int | None = None,
    devices: Sequence[Any] | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Table:
    """Compute `experiment(jax.random.fold_in(key, seed), **point)` for each seed and grid point.

    Args:
        experiment: A function that `jit` accepts, and that returns a dict of arrays.
        key: The root PRNG key, of shape `[]`.
        seeds: A count, or a list of distinct integers from 0 to `2**32 - 1`.
        grid: The values of each setting: a list, or a dict from labels to objects.
        static: The settings that determine shapes or Python branches. Other numeric settings are
            traced in JAX's default precision, and share one compilation.
        out: A directory in which each chunk is saved. A later call resumes from its rows.
        version: A name for a run whose results are not repeatable. Rows saved under the same name
            are reused without recomputing any, so change it whenever a callback changes.
        width: Rows per `vmap`. The default depends on the size of the experiment's arrays.
        devices: The devices to run on. The default is every device of every process.
        n_jobs: The maximum number of concurrent chunks on a CPU. The default is one per core, or
            one in total if the experiment has a host callback.
        progress: Whether to show a progress bar on standard error.

    Returns:
        A `Table` of `points * seeds` rows, in which seeds vary fastest. An output of shape `[...]`
        is a column of shape `[rows, ...]`.

    Raises:
        ValueError: If `out` holds a different experiment, or if the values of a traced setting
            overflow or coincide in its dtype.
        RuntimeError: If another sweep is writing to `out`.
    """
    if not callable(experiment):
        raise TypeError(f"sweep takes the experiment first, then the key; got {experiment!r}")
    if not (version is None or isinstance(version, str | int)):
        raise TypeError(f"version must be a str, an int or None; got {version!r}")
    key, seed_array, settings = _normalize_key(key), normalize_seeds(seeds), Grid(grid, static)
    as_count("seeds times grid points", len(seed_array) * len(settings.points), maximum=MAX_ROWS)
    width = None if width is None else as_count("width", width, maximum=_MAX_WIDTH)
    executor = SweepExecutor(experiment, devices, n_jobs)
    processes, is_leader = executor.processes, executor.processes.rank == 0
    environment = executor.describe_environment()

    with contextlib.ExitStack() as stack:
        with processes.propagate_errors():
            state = SweepState(experiment, key, seed_array, settings, width, version)
            store = None if out is None else ChunkStore(out)
            if store is not None:
                loader = ChunkLoader(store, state, executor, environment)
                loader.load_new_chunks()  # before the lock, which modifies the directory
                if is_leader and not state.is_done.all():
                    stack.enter_context(store.acquire_write_lock())
                    loader.load_new_chunks()
        for group, program in state.programs.items():
            state.widths.setdefault(group, executor.choose_width(program, len(seed_array)))
        if processes.count > 1:
            _check_processes_agree(processes, state)

        total, initial = state.is_done.size, state.is_done.sum()
        bar = tqdm(total=total, initial=initial, unit="row", disable=not (progress and is_leader))
        stack.enter_context(bar)
        state_lock = threading.Lock()

        def commit_chunk(point_index: int, chunk_seeds: np.ndarray, outputs: ColumnDict) -> None:
            chunk = Chunk(state.get_metadata(point_index), environment, chunk_seeds, outputs)
            if store is not None and is_leader:
                store.write_chunk(chunk)
            with state_lock:
                state.add_chunk(chunk)
                bar.update(len(chunk_seeds))

        for group, point_indices in state.point_indices.items():
            if not state.is_done[point_indices].all():
                _run_group(executor, state, group, commit_chunk)
    return state.build_table()


def _run_group(
    executor: SweepExecutor,
    state: SweepState,
    group: str,
    commit_chunk: Callable[[int, np.ndarray, ColumnDict], None],
) -> None:
    grid, width = state.grid, state.widths[group]
    traced = {i: grid.get_traced_values(grid.points[i]) for i in state.point_indices[group]}
    example = next(iter(traced.values()))
    runner = executor.build_runner(state.programs[group], state.key, width, example)

    def run_batch(chunks: list[tuple[int, np.ndarray]]) -> None:
        padded = chunks + chunks[-1:] * (runner.chunks_per_call - len(chunks))
        outputs = runner.run_chunks(
            np.array([seeds[0] // width * width for _, seeds in padded], np.uint32),
            {name: np.array([traced[index][name] for index, _ in padded]) for name in example},
        )
        with executor.processes.propagate_errors():
            for chunk_index, (point_index, seeds) in enumerate(chunks):
                rows = {name: array[chunk_index, seeds % width] for name, array in outputs.items()}
                commit_chunk(point_index, seeds, rows)

    pending = state.iterate_pending_chunks(group)
    batches = map(list, itertools.batched(pending, runner.chunks_per_call))
    _run_on_threads(run_batch, batches, runner.thread_count)


def _run_on_threads[T](run_job: Callable[[T], None], jobs: Iterator[T], thread_count: int) -> None:
    """After an error or Ctrl-C, running jobs complete, so that their rows are saved."""
    jobs_lock, stop_event = threading.Lock(), threading.Event()

    def get_next_job() -> T | None:
        with jobs_lock:
            return None if stop_event.is_set() else next(jobs, None)

    def run_worker() -> None:
        while (job := get_next_job()) is not None:
            run_job(job)

    with ThreadPoolExecutor(thread_count) as pool:
        try:
            workers = [pool.submit(run_worker) for _ in range(thread_count)]
            for worker in wait(workers, return_when=FIRST_EXCEPTION).done:
                worker.result()
        finally:
            stop_event.set()


def _check_processes_agree(processes: ProcessGroup, state: SweepState) -> None:
    metadata = [state.get_metadata(index) for index in range(len(state.grid.points))]
    encoded = json.dumps(metadata, sort_keys=True).encode()
    if not processes.is_replicated(encoded + state.seeds.tobytes() + state.is_done.tobytes()):
        raise ValueError(
            "The processes of this sweep disagree. Give them the same experiment, data, key, "
            "seeds, grid and version, and an out that all of them can read."
        )


def _normalize_key(key: Any) -> jax.Array:
    if is_traced(key):
        raise TypeError("sweep cannot run under jit or vmap. It compiles the experiment itself.")
    if getattr(key, "dtype", None) == np.uint32 and np.ndim(key) == 1:
        key = jax.random.wrap_key_data(key)
    is_key = isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not is_key or key.shape:
        raise TypeError(f"key must be one PRNG key, such as jax.random.key(0); got {key!r}")
    if "rbg" in str(jax.random.key_impl(key)):
        raise ValueError(
            "key is an rbg key, whose draws under vmap depend on the other lanes, so a row could "
            'not be reproduced alone. Use jax.random.key(seed, impl="threefry2x32").'
        )
    return key
