"""Conversion of a user's table to scaled numbers: text, missing values and sparse matrices."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from jaxmc import _encoding
from jaxmc._validation import is_pandas
from jaxmc.labelling.scaling import ColumnScaler, ScalingMode, get_column_names, select_columns

_MAX_SPARSE_COLUMNS = 256  # a wider sparse table is projected on this many singular vectors
_MAX_PROJECTION_ROWS = 20_000


class ColumnEncoding(NamedTuple):
    """How one column becomes numbers. Saved learners store these fields."""

    levels: list[str] | None  # of a text column, by descending frequency; none for an identifier
    median: float = 0.0
    has_indicator: bool = False

    @classmethod
    def from_column(cls, column: Any) -> Self:
        if (numbers := _parse_numbers(column)) is None:
            cells = _format_cells(column)
            levels = _encoding.encode_levels(cells)[1]
            is_identifier = _encoding.is_mostly_distinct(len(levels), len(cells))
            return cls([] if is_identifier else levels[: _encoding.MAX_LEVELS])
        present = numbers[np.isfinite(numbers)]
        has_indicator = _encoding.needs_indicator(len(numbers) - len(present), len(numbers))
        return cls(None, float(np.median(present)) if len(present) else 0.0, has_indicator)

    def encode_column(self, column: Any, name: Any) -> np.ndarray:
        """Return `[rows, width]`. Text that was not seen in the pool is encoded as zeros."""
        if self.levels is not None:
            indices = {level: index for index, level in enumerate(self.levels)}
            codes = np.array([indices.get(cell, -1) for cell in _format_cells(column)], int)
            return _encoding.expand_levels(codes, len(self.levels))
        if (numbers := _parse_numbers(column)) is None:
            raise ValueError(f"The column {name!r} holds text, but in the pool it holds numbers.")
        if np.isinf(numbers).any():
            raise ValueError(f"The column {name!r} holds infinity. Replace it by a number or NaN.")
        filled = np.where(np.isnan(numbers), self.median, numbers)
        return np.column_stack([filled, np.isnan(numbers)] if self.has_indicator else [filled])


class TableEncoder(NamedTuple):
    """Maps a table to `[rows, dim]` float32: by `encodings` or `projection`, then by `scaler`."""

    scaler: ColumnScaler
    encodings: list[ColumnEncoding] | None = None  # one per column, unless all are finite numbers
    projection: np.ndarray | None = None  # [columns, dim], for a wide sparse pool

    @classmethod
    def fit_transform(cls, table: Any, mode: ScalingMode) -> tuple[Self, np.ndarray]:
        """Return the encoder of `table`, and its encoded rows."""
        names, encodings, projection = get_column_names(table), None, None
        if scipy.sparse.issparse(table):
            table = _as_finite_sparse(table)
            if table.shape[1] > _MAX_SPARSE_COLUMNS and table.shape[0]:
                projection = _fit_projection(table)
            table = table.toarray() if projection is None else table @ projection
            # Standardizing would inflate rare columns, and minor singular vectors.
            mode = "together" if mode == "each" else mode
        elif _needs_encoding(table):
            encodings = [ColumnEncoding.from_column(column) for column in _list_columns(table)]
            _report_identifiers(table, encodings)
            table = _encode_columns(table, encodings)
        scaler, rows = ColumnScaler.fit_transform(table, mode)
        return cls(scaler._replace(names=names), encodings, projection), rows

    def transform(self, table: Any) -> np.ndarray:
        """Encode more rows. Named columns may be in any order, among others."""
        table = select_columns(table, self.scaler.names)
        if self.projection is not None:
            _check_column_count(table, len(self.projection))
            table = _as_finite_sparse(table) @ self.projection
        elif scipy.sparse.issparse(table):
            table = table.toarray()
        if self.encodings is not None:
            _check_column_count(table, len(self.encodings))
            table = _encode_columns(table, self.encodings)
        return self.scaler.transform(table)


def _needs_encoding(table: Any) -> bool:
    """Whether a `[rows, columns]` table holds text or NaN. `ColumnScaler` refuses other shapes."""
    if np.ndim(table) != 2 or 0 in np.shape(table):
        return False
    values = np.asarray(table)
    return values.dtype.kind not in "biufc" or bool(np.isnan(values).any())


def _report_identifiers(table: Any, encodings: list[ColumnEncoding]) -> None:
    columns = zip(getattr(table, "columns", range(len(encodings))), encodings, strict=True)
    if names := [name for name, encoding in columns if encoding.levels == []]:
        cause = f"The columns {names} hold text that differs in nearly every row"
        if len(names) == len(encodings):
            raise ValueError(f"{cause}. Vectorize free text, for example by TfidfVectorizer.")
        warnings.warn(
            f"{cause}, and are ignored. Drop them, or convert them to numbers.", stacklevel=5
        )


def _list_columns(table: Any) -> list[Any]:
    if is_pandas(table):
        return [column for _, column in table.items()]
    return list(np.asarray(table, None if hasattr(table, "dtype") else object).T)


def _encode_columns(table: Any, encodings: list[ColumnEncoding]) -> np.ndarray:
    names = getattr(table, "columns", range(len(encodings)))
    columns = zip(encodings, _list_columns(table), names, strict=True)
    return np.hstack([encoding.encode_column(*rest) for encoding, *rest in columns], dtype=float)


def _find_missing(column: Any) -> np.ndarray:
    if is_pandas(column):
        return column.isna().to_numpy()
    return np.array([cell is None or cell != cell for cell in column], bool)


def _parse_numbers(column: Any) -> np.ndarray | None:
    """Return floats with NaN for a missing value, or None if a cell is not a number or a date."""
    values = np.asarray(column)
    if values.dtype.kind in "biuf":
        return values.astype(float)
    is_missing, numbers = _find_missing(column), np.full(len(values), np.nan)
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
    try:
        numbers[~is_missing] = values[~is_missing].astype(float)
    except (TypeError, ValueError):
        return None
    return numbers


def _format_cells(column: Any) -> list[str]:
    cells = zip(column, _find_missing(column), strict=True)
    return ["" if is_missing else str(cell) for cell, is_missing in cells]


def _as_finite_sparse(table: Any) -> scipy.sparse.csr_array:
    matrix = scipy.sparse.csr_array(table, dtype=np.float32)
    if not np.isfinite(matrix.data).all():
        raise ValueError("A sparse table must not hold NaN or infinity. Impute or drop them.")
    return matrix


def _fit_projection(table: scipy.sparse.csr_array) -> np.ndarray:
    sample = table[np.random.default_rng(0).permutation(table.shape[0])[:_MAX_PROJECTION_ROWS]]
    vectors = randomized_svd(sample, _MAX_SPARSE_COLUMNS, n_iter=2, random_state=0)[2]
    return np.ascontiguousarray(vectors.T, np.float32)


def _check_column_count(table: Any, expected: int) -> None:
    if np.shape(table)[1:] != (expected,):
        raise ValueError(f"Expected {expected} columns; got shape {np.shape(table)}.")
