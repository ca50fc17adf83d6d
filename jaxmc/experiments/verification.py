"""Deciding whether saved chunks belong to a sweep: by metadata, by digest and by recomputation."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmc.experiments.chunk_store import Chunk, ChunkStore
from jaxmc.experiments.executor import SweepExecutor
from jaxmc.experiments.grid import encode_point
from jaxmc.experiments.program import Program
from jaxmc.experiments.state import SweepState

# An upgrade of one of these can change the digest of an unchanged experiment.
_DIGEST_PACKAGES = ("jaxmc", "jax", "optax", "scikit-learn")
# Each group recomputes one chunk per grid point, within these limits.
_MIN_RECOMPUTED_CHUNKS = 3
_MAX_RECOMPUTED_POINTS, _MAX_RECOMPUTED_FRACTION = 16, 0.1  # the larger limit applies


class ChunkLoader:
    """Copies the rows of a directory into a sweep, or raises if they are another experiment's."""

    def __init__(
        self,
        store: ChunkStore,
        state: SweepState,
        executor: SweepExecutor,
        environment: dict[str, Any],
    ) -> None:
        self._store, self._state, self._executor = store, state, executor
        self._environment = environment

    def load_new_chunks(self) -> None:
        """Load the chunks that earlier calls have not seen. This writes nothing."""
        state, grid = self._state, self._state.grid
        samples: dict[str, _ChunkSample] = {}  # by group
        saved_values: dict[str, set[Any]] = {name: set() for name in grid.traced_names}
        has_common_group, other_chunk = False, None
        for chunk in self._store.read_new_chunks():
            self._check_metadata(chunk)
            settings = chunk.metadata.settings
            for name, values in saved_values.items():
                values.add(settings[name])
            if (group := grid.get_group(settings)) in state.programs:
                has_common_group = True
                if (width := chunk.metadata.width) != state.widths.setdefault(group, width):
                    raise self._build_error(f"its width is {width}, not {state.widths[group]}")
                is_verified = self._check_program(chunk, state.programs[group])
                is_requested = state.add_chunk(chunk)
                if not is_verified:
                    samples.setdefault(group, _ChunkSample()).add_chunk(chunk, is_requested)
            elif other_chunk is None or grid.has_labels(settings):
                other_chunk = chunk
        for name, values in saved_values.items():
            grid.check_saved_values(name, values)
        for group, sample in samples.items():
            for chunk in sample.choose_chunks():
                self._check_outputs(chunk, state.programs[group])
        if other_chunk is not None and not has_common_group:
            settings = other_chunk.metadata.settings
            if not grid.has_labels(settings):
                raise self._build_error(f"the grid has none of its labels, as in {settings}")
            program = state.trace_program(settings)
            if not self._check_program(other_chunk, program):
                self._check_outputs(other_chunk, program)

    def _check_metadata(self, chunk: Chunk) -> None:
        saved, grid = chunk.metadata, self._state.grid
        comparisons = [
            ("root key is", saved.key, self._state.encoded_key),
            ("settings are", sorted(saved.settings), sorted(grid.names)),
            ("static settings are", saved.static, grid.static_names),
            ("jax_enable_x64 is", chunk.environment["x64"], self._environment["x64"]),
        ]
        if chunk.format_version > 1:
            comparisons.append(("version is", saved.version, self._state.version))
        for subject, saved_value, value in comparisons:
            if saved_value != value:
                raise self._build_error(f"its {subject} {saved_value!r}, not {value!r}")
        for name in grid.traced_names:
            saved_type, new_type = type(saved.settings[name]), type(grid.points[0][name])
            if saved_type is not new_type:
                raise self._build_error(
                    f"it traces {name!r} as {saved_type.__name__}, not {new_type.__name__}. Write "
                    "a float setting's values with a decimal point, as in 1.0"
                )

    def _check_program(self, chunk: Chunk, program: Program) -> bool:
        """Raise if another program wrote the chunk. Return False if only recomputation can tell."""
        saved_types = {name: (rows.shape[1:], rows.dtype) for name, rows in chunk.outputs.items()}
        if saved_types != {name: (row.shape, row.dtype) for name, row in program.outputs.items()}:
            raise self._build_error("the code differs in its outputs' names, shapes or dtypes")
        is_named = chunk.metadata.version is not None
        if chunk.metadata.program == program.digest:
            return is_named or program.inspector.is_complete
        if chunk.format_version > 1 and self._has_same_versions(chunk, *_DIGEST_PACKAGES):
            raise self._build_error("the code, the data or the precision differs")
        return is_named

    def _check_outputs(self, chunk: Chunk, program: Program) -> None:
        """Recompute a chunk, and raise unless that reproduces its saved rows."""
        outputs = self._recompute_outputs(chunk, program)
        is_exact = chunk.format_version > 1 and chunk.environment == self._environment
        name = _find_mismatch(chunk.outputs, outputs, is_exact)
        if name is None:
            return
        # Format version 1 has no `version`, so giving one claims rows that cannot be reproduced.
        if self._state.version is not None and (
            not self._has_same_versions(chunk, "jax")
            or _find_mismatch(outputs, self._recompute_outputs(chunk, program), is_exact=True)
        ):
            return
        versions = chunk.environment["versions"]
        raise self._build_error(
            f"the code or its data gives another {name!r} for seed {chunk.seeds[0]} to "
            f"{chunk.seeds[-1]} at {chunk.metadata.settings} than was saved with jaxmc "
            f"{versions['jaxmc']!a} and jax {versions['jax']!a}. If the experiment's results are "
            "not repeatable, name each run with version="
        )

    def _recompute_outputs(self, chunk: Chunk, program: Program) -> dict[str, np.ndarray]:
        width, traced = (
            chunk.metadata.width,
            self._state.grid.get_traced_values(chunk.metadata.settings),
        )
        first_seed = chunk.seeds[0] // width * width
        outputs = self._executor.run_local_chunk(
            program, self._state.key, width, first_seed, traced
        )
        return {name: rows[chunk.seeds % width] for name, rows in outputs.items()}

    def _has_same_versions(self, chunk: Chunk, *packages: str) -> bool:
        saved, current = chunk.environment["versions"], self._environment["versions"]
        return all(saved[package] == current[package] for package in packages)

    def _build_error(self, cause: str) -> ValueError:
        return ValueError(
            f"out={self._store.path} holds a different experiment: {cause}. Nothing in it was "
            "changed. Give another out, or read it with jaxmc.Table.load."
        )


class _ChunkSample:
    """A bounded sample of one group's unverified chunks, stratified by grid point and origin."""

    def __init__(self) -> None:
        # By whether the sweep returns their rows. Each stratum is [first, last, pseudorandom].
        self._strata: dict[bool, dict[tuple[str, str], list[Chunk]]] = {True: {}, False: {}}
        self._chunk_count = 0

    def add_chunk(self, chunk: Chunk, is_requested: bool) -> None:
        stratum_key = chunk.metadata.program, encode_point(chunk.metadata.settings)
        stratum = self._strata[is_requested].setdefault(stratum_key, [chunk] * 3)
        stratum[1:] = chunk, min(stratum[2], chunk, key=lambda c: zlib.crc32(c.seeds[:1].tobytes()))
        self._chunk_count += 1

    def choose_chunks(self) -> Iterator[Chunk]:
        strata = list((self._strata[True] or self._strata[False]).values())
        limit = max(_MAX_RECOMPUTED_POINTS, int(_MAX_RECOMPUTED_FRACTION * self._chunk_count))
        indices = np.linspace(0, len(strata) - 1, min(limit, len(strata))).round().astype(int)
        count = math.ceil(_MIN_RECOMPUTED_CHUNKS / len(indices))
        for offset, index in enumerate(indices):
            chunks = [strata[index][(offset + step) % 3] for step in range(count)]
            yield from {id(chunk): chunk for chunk in chunks}.values()


def _find_mismatch(
    expected: dict[str, np.ndarray], actual: dict[str, np.ndarray], is_exact: bool
) -> str | None:
    """Return the name of an output that differs, allowing for rounding unless `is_exact`."""
    for name, rows in expected.items():
        if np.array_equal(rows, actual[name], equal_nan=True):
            continue
        if is_exact or rows.dtype.kind not in "fc":
            return name
        # Two thirds of the digits must agree, relative to each entry's largest value in the chunk.
        scale = np.abs(rows).max(axis=0, initial=0, where=np.isfinite(rows))
        tolerance = scale * np.finfo(rows.dtype).eps ** (2 / 3)
        if not np.allclose(rows, actual[name], rtol=0, atol=tolerance, equal_nan=True):
            return name
    return None
