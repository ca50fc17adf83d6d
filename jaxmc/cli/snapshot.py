"""What the store records about a table, to recognize its rows after the table has changed."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxmc.cli.date_formats import (
    DateColumn,
    DateFormat,
    Encoding,
    list_encodings,
    normalize_time,
    parse_dates,
    parse_serial_dates,
)
from jaxmc.cli.row_keys import normalize_cell

# pandas rewrites these as empty cells.
_MISSING_VALUES = frozenset(["na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none"])
_HASH_MULTIPLIER = 0x5851F42D4C957F2D  # any large odd number


class EncodedColumn:
    """A column's cells as integers that are equal for equal values. Each is computed lazily."""

    def __init__(self, cells: Sequence[str], date_format: DateFormat | None = None) -> None:
        """If `cells` is only a part of a column, `date_format` is that of the whole column."""
        self.cells, self._date_format = cells, date_format

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """Valid only within this process."""
        by_cell = {cell: hash(_canonicalize_cell(cell)) for cell in set(self.cells)}
        return np.array([by_cell[cell] for cell in self.cells], np.int64)

    @functools.cached_property
    def sorted_hashes(self) -> np.ndarray:
        return np.sort(self.hashes)

    @functools.cached_property
    def duplicate_codes(self) -> np.ndarray:
        """0 for a value that occurs once. Other values count from 1, in order of appearance."""
        _, first_rows, inverse, counts = np.unique_all(self.hashes)
        ranks = np.unique_inverse(np.append(0, np.where(counts > 1, first_rows + 1, 0)))[1]
        return ranks[1:][inverse].astype("<u4")

    @functools.cached_property
    def dates(self) -> DateColumn | None:
        dates = parse_dates(list(map(str.strip, self.cells)))
        if dates is None or self._date_format is None:
            return dates
        return dataclasses.replace(dates, format=self._date_format)

    @functools.cached_property
    def serial_dates(self) -> DateColumn | None:
        return parse_serial_dates(self.cells)


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One version of a table, without its values.

    `duplicate_codes` tells which rows were equal on any subset of the columns. So after a column
    is removed, it shows whether the remaining columns still identify a row.
    """

    names: list[str]
    date_formats: list[DateFormat | None]
    duplicate_codes: np.ndarray  # [columns, rows]

    @classmethod
    def from_columns(cls, columns: Mapping[str, EncodedColumn]) -> "Snapshot":
        return cls(
            list(columns),
            [column.dates.format if column.dates else None for column in columns.values()],
            np.array([column.duplicate_codes for column in columns.values()]),
        )

    def hash_rows(self, column_indices: Iterable[int]) -> np.ndarray:
        """Return one integer per row, equal for rows that were equal in these columns."""
        unique_codes = -1 - np.arange(self.duplicate_codes.shape[1])
        columns = (self.duplicate_codes[index] for index in column_indices)
        return combine_hashes(np.where(codes == 0, unique_codes, codes) for codes in columns)


@dataclasses.dataclass(frozen=True)
class StoredRows:
    """Some rows of a snapshot, with their cells."""

    snapshot: Snapshot
    keys: list[str]
    indices: np.ndarray  # in the snapshot
    cells: list[list[str]]  # [rows][columns]

    @functools.cached_property
    def columns(self) -> list[EncodedColumn]:
        return list(map(EncodedColumn, zip(*self.cells, strict=True), self.snapshot.date_formats))


def combine_hashes(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Hash one or more integer columns into one integer per row."""
    hashes = np.zeros(1, np.int64)
    for column in columns:
        hashes = (hashes ^ column) * _HASH_MULTIPLIER
        hashes ^= hashes >> 29 & (2**35 - 1)
    return hashes


def encode_columns(old: EncodedColumn, new: EncodedColumn) -> Iterator[list[Encoding]]:
    """Yield groups of comparable encodings: by value first, then by each reading of the dates."""
    yield [(old.hashes, new.hashes)]
    if old.dates or new.dates:
        old_dates, new_dates = old.dates or old.serial_dates, new.dates or new.serial_dates
        for group in list_encodings(old_dates, new_dates) if old_dates and new_dates else ():
            yield [
                (np.where(a < 0, old.hashes, a), np.where(b < 0, new.hashes, b)) for a, b in group
            ]


def _canonicalize_cell(cell: str) -> str:
    cell = normalize_cell(cell).replace("\r\n", "\n")
    return "" if cell.lower() in _MISSING_VALUES else normalize_time(cell)
