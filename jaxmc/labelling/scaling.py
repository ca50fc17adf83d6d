"""Validation and standardization of a user's table, with outliers compressed."""

from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

_MAX_CHUNK_CELLS = 2**22  # float64 keeps the variance of values near 1e8, but doubles the memory
_MAX_SCALED_VALUE = 1e15  # so that a squared distance fits in float32
_MAX_QUANTILE_ROWS = 10_000

# Saved learners store these values. "each" scales per column, and "together" by a common factor.
ScalingMode = Literal["each", "together", "none"]


def get_scaling_mode(scale: bool, kernel: Any) -> ScalingMode:
    """The built-in kernels are invariant to `"together"`, which preserves float32's precision."""
    return "each" if scale else "none" if callable(kernel) else "together"


class ColumnScaler(NamedTuple):
    """Maps a table to `(compress_outliers(values) - centers) / scales`."""

    names: list[str | int] | None
    deciles: np.ndarray  # [2, columns], the first and last; equal if outliers are not compressed
    centers: np.ndarray  # [columns]
    scales: np.ndarray  # [columns]

    @classmethod
    def fit_transform(cls, table: Any, mode: ScalingMode) -> tuple["ColumnScaler", np.ndarray]:
        """Return the scaler of `table`, and its scaled rows."""
        values = _as_finite_array(table)
        if 0 in values.shape:
            raise ValueError(f"The table needs a row and a column; got shape {values.shape}")
        scaler = cls._from_values(get_column_names(table), values, mode)
        return scaler, scaler._scale_values(values)

    @classmethod
    def _from_values(cls, names: Any, values: np.ndarray, mode: ScalingMode) -> "ColumnScaler":
        deciles = np.zeros((2, values.shape[1]))
        if mode == "none":
            return cls(names, deciles, deciles[0], deciles[0] + 1)
        if mode == "each":
            sample = values[np.random.default_rng(0).permutation(len(values))[:_MAX_QUANTILE_ROWS]]
            deciles = np.quantile(sample.astype(float), [0.1, 0.9], axis=0, method="nearest")
        scaler = StandardScaler()
        for rows in _split_rows(values):
            scaler.partial_fit(_compress_outliers(values[rows], deciles))
        common_scale = np.full(values.shape[1], np.sqrt(scaler.var_.mean()) or 1)
        return cls(names, deciles, scaler.mean_, scaler.scale_ if mode == "each" else common_scale)

    def transform(self, table: Any) -> np.ndarray:
        """Return `[rows, columns]` float32."""
        values = _as_finite_array(table)
        if values.shape[1] != len(self.scales):
            raise ValueError(f"Expected {len(self.scales)} columns; got {values.shape[1]}.")
        return self._scale_values(values)

    def _scale_values(self, values: np.ndarray) -> np.ndarray:
        scaled = np.empty(values.shape, np.float32)
        for rows in _split_rows(values):
            chunk = (_compress_outliers(values[rows], self.deciles) - self.centers) / self.scales
            if (largest := np.abs(chunk).max()) > _MAX_SCALED_VALUE:
                raise ValueError(
                    f"A value is {largest:.1e} times its column's scale; the maximum is "
                    f"{_MAX_SCALED_VALUE:.0e}."
                )
            scaled[rows] = chunk
        return scaled


def _compress_outliers(values: np.ndarray, deciles: np.ndarray, fence: float = 3) -> np.ndarray:
    """Compress by `arcsinh` the values over `fence` interdecile ranges outside the `deciles`.

    Otherwise one sentinel such as 9999 would dominate its column's variance. For a normal column,
    the default is 9 standard deviations from the mean.
    """
    (low, high), values = deciles, values.astype(float)
    span = high - low
    is_outlier = (np.abs(values - (low + high) / 2) > (fence + 0.5) * span) & (span > 0)
    outliers, columns = values[is_outlier], np.nonzero(is_outlier)[1]
    clipped = np.clip(outliers, (low - fence * span)[columns], (high + fence * span)[columns])
    unit = span[columns] / 4
    values[is_outlier] = clipped + unit * np.arcsinh((outliers - clipped) / unit)
    return values


def select_columns(table: Any, expected_names: list[str | int] | None) -> Any:
    """Return the columns of `table` that have `expected_names`, if both have names."""
    names = get_column_names(table)
    if expected_names is None or names is None or names == expected_names:
        return table
    if unmatched := [name for name in expected_names if names.count(name) != 1]:
        raise ValueError(f"The table must have the columns {_format_names(unmatched)}, once each.")
    return table[expected_names]


def get_column_names(table: Any) -> list[str | int] | None:
    names = list(getattr(table, "columns", []))
    return names if names and all(isinstance(name, str | int) for name in names) else None


def _as_finite_array(table: Any) -> np.ndarray:
    """Convert to a `[rows, columns]` array of finite numbers, without a copy if it is one."""
    values = np.asarray(table)
    if values.ndim != 2:
        raise ValueError(f"The table must have shape [rows, columns]; got {values.shape}")
    names = list(getattr(table, "columns", range(values.shape[1])))
    if values.dtype.kind not in "biuf":
        columns = [_parse_floats(column) for column in values.T]
        if invalid := [name for name, column in zip(names, columns, strict=True) if column is None]:
            raise ValueError(f"The columns {_format_names(invalid)} must hold real numbers.")
        values = np.array(columns, float).T
    if invalid := [names[column] for column in np.flatnonzero(~np.isfinite(values).all(axis=0))]:
        raise ValueError(
            f"The columns {_format_names(invalid)} hold NaN or infinity. NaN is imputed only "
            "if the pool has text or missing values too."
        )
    return values


def _parse_floats(column: np.ndarray) -> np.ndarray | None:
    try:
        return None if column.dtype.kind == "c" else column.astype(float)
    except (TypeError, ValueError):
        return None


def _split_rows(values: np.ndarray) -> list[slice]:
    chunk_size = max(_MAX_CHUNK_CELLS // values.shape[1], 1)
    return list(gen_batches(len(values), chunk_size)) if len(values) else []


def _format_names(names: list[Any], limit: int = 5) -> str:
    suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + suffix
