"""The results of a sweep as columns, with means, standard errors and paired differences."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmc.experiments.chunk_store import Chunk, ChunkStore
from jaxmc.experiments.grid import GridPoint, encode_point, normalize_value

ColumnDict = dict[str, np.ndarray]
_MAX_PRINTED_ROWS = 40


class Table(Mapping[str, np.ndarray]):
    """A mapping from the settings, `"seed"` and the outputs to `[rows, ...]` NumPy columns.

    `sweep` and `Table.load` build it. The rows of a point are adjacent. An output whose shape
    differs between points is a `[rows]` column of objects.

    Attributes:
        record: The root `"key"`, the `"version"` if one was given, and the `"widths"` and
            `"environments"` of the chunks.
    """

    def __init__(
        self, parts: Sequence[tuple[GridPoint, ColumnDict]], record: dict[str, Any]
    ) -> None:
        self._parts, self.record = parts, record
        point, columns = parts[0]
        self._setting_names, self._names = list(point), [*point, *columns]
        self._column_cache: ColumnDict = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Table":
        """Read every saved row of a sweep, finished or not.

        Args:
            path: The sweep's `out` directory.

        Returns:
            A table sorted by settings, then by seed.
        """
        chunks: dict[str, list[Chunk]] = {}
        record: dict[str, Any] = {}
        for chunk in ChunkStore(path).read_new_chunks():
            update_record(record, chunk)
            if chunk.metadata.key != record["key"]:
                raise ValueError(f"{path} holds chunks of different sweeps.")
            chunks.setdefault(encode_point(chunk.metadata.settings), []).append(chunk)
        if not chunks:
            raise FileNotFoundError(f"There are no saved chunks of a sweep in {path}.")
        parts = []
        for point_chunks in chunks.values():
            all_seeds = np.concatenate([chunk.seeds for chunk in point_chunks])
            seeds, indices = np.unique(all_seeds, return_index=True)
            outputs = {
                name: np.concatenate([chunk.outputs[name] for chunk in point_chunks])[indices]
                for name in point_chunks[0].outputs
            }
            parts.append((point_chunks[0].metadata.settings, {"seed": seeds} | outputs))
        names = list(parts[0][0])
        return cls(
            sorted(parts, key=lambda part: [_get_sort_key(part[0][n]) for n in names]), record
        )

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(f"The table has no column {name!r}. It has {self._names}.")
        if name in self._setting_names and name not in self._column_cache:
            values = _make_setting_column([point[name] for point, _ in self._parts])
            self._column_cache[name] = values.repeat(
                [_count_rows(columns) for _, columns in self._parts]
            )
        elif name not in self._column_cache:
            self._column_cache[name] = _concatenate_rows(
                [columns[name] for _, columns in self._parts]
            )
        return self._column_cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def where(self, **settings: Any) -> "Table":
        """Return a table of the rows that have the given value for each named setting."""
        for name, value in settings.items():
            if name not in self._setting_names:
                raise ValueError(f"{name!r} is not one of the settings, {self._setting_names}.")
            settings[name] = normalize_value(value)
        parts = [part for part in self._parts if settings.items() <= part[0].items()]
        if not parts:
            raise ValueError(f"No row has the settings {settings}.")
        return Table(parts, self.record)

    def summary(self, output: str) -> "Table":
        """Summarise an output over the seeds of each point. A NaN in any row gives NaN.

        Args:
            output: The name of an output whose rows have shape `[...]`.

        Returns:
            A table with one row per point: the settings, `"mean"` and its standard `"error"` of
            shape `[points, ...]`, and the number of `"seeds"` of shape `[points]`.
        """
        return self._summarize([(p, self._get_float_output(c, output)) for p, c in self._parts])

    def difference(self, output: str, /, **baseline: Any) -> "Table":
        """Summarise the paired differences of an output from its value at a baseline.

        A row is paired with the row that has the baseline's settings, and otherwise the same
        settings and seed.

        Args:
            output: The name of an output.
            **baseline: The values of some settings, such as `alpha=1.0`.

        Returns:
            A table as from `summary`, with one row for each point other than the baselines.
        """
        baseline_parts = self.where(**baseline)._parts

        def encode_other_settings(point: GridPoint) -> str:
            return encode_point({name: point[name] for name in point.keys() - baseline.keys()})

        references = {encode_other_settings(point): columns for point, columns in baseline_parts}
        differences = []
        for point, columns in self._parts:
            if (reference := references.get(encode_other_settings(point))) is None:
                raise ValueError(f"The point {point} has no counterpart with {baseline}.")
            if reference is not columns:
                values = self._get_float_output(columns, output)
                reference_values = self._get_float_output(reference, output)
                if values.shape[1:] != reference_values.shape[1:]:
                    raise ValueError(f"The shape of {output!r} at {point} is not the baseline's.")
                _, indices, reference_indices = np.intersect1d(
                    columns["seed"], reference["seed"], return_indices=True
                )
                differences.append((point, values[indices] - reference_values[reference_indices]))
        if not differences:
            raise ValueError("Name a baseline that other points differ from, such as alpha=1.0.")
        return self._summarize(differences)

    def to_pandas(self) -> Any:
        """Return the table as a DataFrame. An output that is an array occupies one cell."""
        import pandas

        return pandas.DataFrame({n: list(c) if c.ndim > 1 else c for n, c in self.items()})

    def __repr__(self) -> str:
        row_count = sum(_count_rows(columns) for _, columns in self._parts)
        row_indices = range(min(row_count, _MAX_PRINTED_ROWS))
        cells = [
            [_format_cell(name), *(_format_cell(self[name][row]) for row in row_indices)]
            for name in self
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = ["  ".join(line) for line in zip(*padded, strict=True)]
        return "\n".join(
            lines + [f"... {row_count:,} rows in all"] * (row_count > len(row_indices))
        )

    def _get_float_output(self, columns: ColumnDict, name: str) -> np.ndarray:
        if name not in columns:
            raise KeyError(f"{name!r} is not one of the outputs, {list(columns)}.")
        return columns[name].astype(np.result_type(columns[name], np.float64))

    def _summarize(self, samples: list[tuple[GridPoint, np.ndarray]]) -> "Table":
        if conflicts := {"mean", "error", "seeds"}.intersection(self._setting_names):
            raise ValueError(f"A summary's columns would hide the settings {sorted(conflicts)}.")
        parts = []
        for point, values in samples:
            count = np.array([len(values)])
            with np.errstate(invalid="ignore", divide="ignore"):  # one seed has no sample variance
                mean = values.sum(axis=0, keepdims=True) / count
                variance = (np.abs(values - mean) ** 2).sum(axis=0, keepdims=True) / (count - 1)
                error = np.sqrt(variance / count)
            parts.append((point, {"mean": mean, "error": error, "seeds": count}))
        return Table(parts, self.record)


def update_record(record: dict[str, Any], chunk: Chunk) -> None:
    """Add the provenance of a chunk to a table's `record`."""
    record.setdefault("key", chunk.metadata.key)
    if chunk.metadata.version is not None:
        record["version"] = chunk.metadata.version
    for field, value in ("widths", chunk.metadata.width), ("environments", chunk.environment):
        if value not in record.setdefault(field, []):
            record[field].append(value)


def _count_rows(columns: ColumnDict) -> int:
    return len(next(iter(columns.values())))


def _make_object_array(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _make_setting_column(values: list[Any]) -> np.ndarray:
    types = set(map(type, values))
    is_homogeneous = types <= {int, float} or types in ({bool}, {str})
    return np.array(values) if is_homogeneous else _make_object_array(values)


def _concatenate_rows(arrays: list[np.ndarray]) -> np.ndarray:
    if len({array.shape[1:] for array in arrays}) > 1:
        return _make_object_array([row for array in arrays for row in array])
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _get_sort_key(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return 2, tuple(map(_get_sort_key, value))
    return (0, value) if isinstance(value, int | float) else (1, str(value))


def _format_cell(cell: Any) -> str:
    if isinstance(cell, np.ndarray):
        return f"{cell.dtype}{list(cell.shape)}"
    text = f"{cell:.4g}" if isinstance(cell, float | np.floating) else str(cell)
    return text if text.isprintable() else ascii(text)
