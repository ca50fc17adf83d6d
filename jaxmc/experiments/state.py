"""The programs of a sweep, and which of its rows have been computed."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxmc.experiments.chunk_store import Chunk, ChunkMetadata
from jaxmc.experiments.grid import Grid, GridPoint, encode_point
from jaxmc.experiments.program import Experiment, Program
from jaxmc.experiments.table import ColumnDict, Table, update_record


class SweepState:
    """A `[points, seeds]` buffer of rows, filled by saved and computed chunks.

    A group is the set of grid points that share their static settings, and so one program.

    Attributes:
        programs: The program of each group.
        widths: The rows per chunk of each group, once known.
        point_indices: The indices in `grid.points` of each group's points.
        is_done: `[points, seeds]`, whether each row is filled.
    """

    def __init__(
        self,
        experiment: Experiment,
        key: jax.Array,
        seeds: np.ndarray,
        grid: Grid,
        width: int | None,
        version: str | int | None,
    ) -> None:
        self._experiment = experiment
        self.key, self.seeds, self.grid, self.version = key, seeds, grid, version
        self.encoded_key = {
            "impl": str(jax.random.key_impl(key)),
            "data": np.asarray(jax.random.key_data(key)).tolist(),
        }
        self._groups = [grid.get_group(point) for point in grid.points]
        self.point_indices: dict[str, list[int]] = {}
        for index, group in enumerate(self._groups):
            self.point_indices.setdefault(group, []).append(index)
        self.programs = {
            group: self.trace_program(grid.points[indices[0]])
            for group, indices in self.point_indices.items()
        }
        if len(names := {tuple(program.outputs) for program in self.programs.values()}) > 1:
            raise ValueError(f"The experiment must always return the same names; got {names}.")
        self.widths = {} if width is None else dict.fromkeys(self.programs, width)

        self.is_done = np.zeros((len(grid.points), len(seeds)), bool)
        self._outputs = [self._allocate_outputs(group) for group in self._groups]
        self._index_by_point = {encode_point(p): index for index, p in enumerate(grid.points)}
        self._seed_order = np.argsort(seeds)
        self._sorted_seeds = seeds[self._seed_order]
        self._record: dict[str, Any] = {}

    def trace_program(self, point: GridPoint) -> Program:
        """Trace the experiment at `point`, which may come from a saved chunk."""
        static, traced = self.grid.get_static_values(point), self.grid.get_traced_values(point)
        return Program(self._experiment, self.key, static, traced)

    def get_metadata(self, point_index: int) -> ChunkMetadata:
        """Return the metadata of the chunks of one grid point."""
        point, group = self.grid.points[point_index], self._groups[point_index]
        width, digest = self.widths[group], self.programs[group].digest
        static_names = self.grid.static_names
        return ChunkMetadata(self.encoded_key, point, static_names, width, digest, self.version)

    def iterate_pending_chunks(self, group: str) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the point index and the missing seeds of each chunk that remains to be run.

        Seed `s` is always in chunk `s // width`, as its bits may depend on the other lanes.
        """
        for index in self.point_indices[group]:
            seeds = self._sorted_seeds[~self.is_done[index, self._seed_order]]
            bounds = np.flatnonzero(np.diff(seeds // self.widths[group], prepend=-1, append=-1))
            yield from ((index, seeds[start:end]) for start, end in itertools.pairwise(bounds))

    def add_chunk(self, chunk: Chunk) -> bool:
        """Copy the chunk's rows that this sweep requests, and return whether there are any."""
        point_index = self._index_by_point.get(encode_point(chunk.metadata.settings))
        ranks = np.searchsorted(self._sorted_seeds, chunk.seeds).clip(max=len(self.seeds) - 1)
        is_requested = self._sorted_seeds[ranks] == chunk.seeds
        if point_index is None or not is_requested.any():
            return False
        seed_indices = self._seed_order[ranks[is_requested]]
        for name, column in self._outputs[point_index].items():
            column[seed_indices] = chunk.outputs[name][is_requested]
        self.is_done[point_index, seed_indices] = True
        update_record(self._record, chunk)
        return True

    def build_table(self) -> Table:
        """Return the table, once every row is filled."""
        columns = ({"seed": self.seeds} | outputs for outputs in self._outputs)
        return Table(list(zip(self.grid.points, columns, strict=True)), self._record)

    def _allocate_outputs(self, group: str) -> ColumnDict:
        outputs = self.programs[group].outputs.items()
        return {name: np.empty((len(self.seeds), *row.shape), row.dtype) for name, row in outputs}
