"""Compiling a program into an executable that runs one chunk on each device."""

import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmc.experiments.program import Experiment, Program
from jaxmc.experiments.table import ColumnDict

_CHUNK_AXIS = "chunks"
_MAX_CACHED_EXECUTABLES = 32  # per experiment
_MAX_EMBEDDED_BYTES = 1024  # the default of jax_embedded_constants_max_bytes

# Like jit's cache, this is weak in the function, so executables and their data are freed with it.
_executable_cache: weakref.WeakKeyDictionary[Experiment, dict[Hashable, Any]]
_executable_cache = weakref.WeakKeyDictionary()


class ChunkCompiler:
    """Compiles each program of a sweep once. Later sweeps reuse an executable if that is safe."""

    def __init__(self, experiment: Experiment) -> None:
        self._private_cache: dict[Hashable, Any] = {}
        try:
            self._shared_cache = _executable_cache.setdefault(experiment, {})
        except TypeError:  # the experiment is unhashable, or does not support weak references
            self._shared_cache = {}

    def get_executable(
        self, program: Program, key: jax.Array, width: int, traced: ColumnDict, devices: list[Any]
    ) -> Any:
        """Return `f(key_data, first_seeds, settings) -> {name: [devices, width, ...]}`.

        `first_seeds` and each of `settings` have shape `[devices]`. Only the types of `key` and
        `traced` are used.
        """
        cache = self._private_cache if _aliases_mutable_data(program) else self._shared_cache
        cache_key = (
            program.digest,
            tuple(program.inspector.callbacks),
            str(jax.random.key_impl(key)),
            width,
            tuple(devices),
            tuple(value.dtype for value in traced.values()),
        )
        if cache_key not in cache:
            for oldest_key in list(cache)[: 1 - _MAX_CACHED_EXECUTABLES]:
                del cache[oldest_key]
            cache[cache_key] = _compile_chunk(program, key, width, traced, devices)
        return cache[cache_key]


def _aliases_mutable_data(program: Program) -> bool:
    """Return whether the executable would reference a constant that the caller can change.

    XLA embeds only small constants. Keeping a reference to a larger one would also make JAX reuse
    its stale float32 copy of the caller's NumPy array.
    """
    return any(
        isinstance(constant, jax.Ref)
        or (isinstance(constant, np.ndarray) and constant.nbytes > _MAX_EMBEDDED_BYTES)
        for constant in program.borrowed_constants
    )


def _compile_chunk(
    program: Program, key: jax.Array, width: int, traced: ColumnDict, devices: list[Any]
) -> Any:
    first_seeds = np.zeros(len(devices), np.uint32)
    settings = {name: np.repeat(value, len(devices)) for name, value in traced.items()}
    function = _build_sharded_function(program, jax.random.key_impl(key), width, devices)
    lowered = function.lower(np.asarray(jax.random.key_data(key)), first_seeds, settings)
    if devices[0].platform != "cpu" or program.inspector.has_callback or program.has_fft:
        return lowered.compile()
    # Every core runs a chunk, so splitting a chunk's loops across cores only adds overhead.
    return lowered.compile({"xla_disable_hlo_passes": "cpu-parallel-task-assigner"})


def _build_sharded_function(program: Program, impl: Any, width: int, devices: list[Any]) -> Any:
    def run_chunk(key_data: jax.Array, first_seeds: jax.Array, settings: Any) -> Any:
        root_key = jax.random.wrap_key_data(key_data, impl=impl)
        first_seed, traced = jax.tree.map(
            lambda array: array[jax.lax.axis_index(_CHUNK_AXIS)], (first_seeds, settings)
        )

        def run_row(seed: jax.Array) -> dict[str, jax.Array]:
            return program(jax.random.fold_in(root_key, seed), traced)

        if width == 1:  # under vmap, a cond would run both branches
            return jax.tree.map(lambda output: output[None, None], run_row(first_seed))
        rows = jax.vmap(run_row)(first_seed + jnp.arange(width, dtype=first_seed.dtype))
        return jax.tree.map(lambda output: output[None], rows)

    mesh = Mesh(devices, _CHUNK_AXIS)
    replicated, sharded = PartitionSpec(), PartitionSpec(_CHUNK_AXIS)
    return jax.jit(
        jax.shard_map(
            run_chunk, mesh=mesh, in_specs=replicated, out_specs=sharded, check_vma=False
        ),
        in_shardings=NamedSharding(mesh, replicated),
        out_shardings=NamedSharding(mesh, sharded),
    )
