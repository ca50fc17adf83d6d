"""A numeric view of any table and target, from which the proxies and the rankings are built."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import config_context
from sklearn.model_selection import KFold
from sklearn.preprocessing import LabelBinarizer, TargetEncoder

from jaxmc._validation import is_pandas

MAX_BLOCK_CELLS = 2**20  # converted to floats at once


class NumericTable:
    """Gives standardized parts of a table, and never copies the whole of a dense numeric one.

    Text is target-encoded. A missing or infinite value becomes the mean of its column, unless
    the column has no other variation: then it indicates where values are missing.

    Attributes:
        X: `[rows, columns]` numbers, dense or CSR.
        labels: `[rows, targets]` class indices, or None unless `classify`.
        outputs: `[rows, outputs]` the centered target, one-hot for classes, of total variance 1.
        weights: `[rows]` that sum to 1.
        variances: `[columns]` zero for a constant column.
        moments: `[outputs, columns]` the covariances of the standardized columns with `outputs`.
    """

    def __init__(
        self, X: Any, y: Any, classify: bool, weights: Any = None, pool_outputs: bool = False
    ) -> None:
        row_count = X.shape[0]
        weights = np.ones(row_count) if weights is None else np.asarray(weights, float)
        self.weights = weights / weights.sum()
        self.labels = None
        if y is None:
            outputs = np.zeros((row_count, 1))
        elif classify:
            self.labels = np.column_stack([*map(_encode_labels, _split_columns(y))])
            outputs = np.hstack([LabelBinarizer().fit_transform(c) for c in self.labels.T])
        else:
            outputs = np.asarray(y, float).reshape(row_count, -1)
        outputs = outputs - outputs[0]  # makes a constant exactly zero
        outputs = outputs - self.weights @ outputs
        variances = self.weights @ outputs**2
        # Targets count equally, as in R², or by their variances, as in a mean squared error.
        totals = variances.sum() if classify or pool_outputs else variances * len(variances)
        self.outputs = outputs / np.sqrt(np.where(totals > 0, totals, 1))
        self.X = _to_numeric(X, self.outputs)
        self._fills = np.zeros(X.shape[1])  # of the missing cells, after centering
        self._means, variances, covariances = self._compute_moments()
        self.variances = np.where(np.sqrt(variances) > 1e-12 * np.abs(self._means), variances, 0)
        self._scales = 1 / np.sqrt(np.where(self.variances > 0, self.variances, np.inf))
        self.moments = covariances * self._scales

    @property
    def squared_correlations(self) -> np.ndarray:
        """`[columns]` the fraction of the outputs' variance that each column explains alone."""
        return np.sum(self.moments**2, axis=0)

    def standardize(self, rows: Any, columns: np.ndarray) -> np.ndarray:
        """Return dense float32 `rows` and `columns`, with weighted mean 0 and variance 1 or 0."""
        blocks, width = [], len(columns) if scipy.sparse.issparse(self.X) else self.X.shape[1]
        for block_rows in _split_rows(np.arange(len(self.weights))[rows], width):
            block = self.X[block_rows][:, columns]
            block = block.toarray() if scipy.sparse.issparse(block) else block
            block = _fill_non_finite(block - self._means[columns], self._fills[columns])
            blocks.append((block * self._scales[columns]).astype(np.float32))
        return np.concatenate(blocks)

    def compute_gram(self, columns: np.ndarray) -> np.ndarray:
        """Return the `[columns, columns]` weighted correlations over all rows."""
        gram = np.zeros((len(columns), len(columns)))
        for rows in _split_rows(np.arange(len(self.weights)), max(1, len(columns) // 4)):
            block = self.standardize(rows, columns)
            block *= np.sqrt(self.weights[rows, None]).astype(np.float32)
            gram += block.T @ block
        return gram

    def sample_rows(self, max_rows: int, generator: np.random.Generator) -> np.ndarray:
        """Return up to `max_rows` sorted rows of nonzero weight.

        The classes keep their proportions, but each gets at least an eighth of an equal part.
        """
        rows = generator.permutation(np.flatnonzero(self.weights))
        if self.labels is not None:
            strata = self.labels[rows, 0]
            rows, strata = rows[np.argsort(strata, kind="stable")], np.sort(strata)
            index_in_stratum = np.arange(len(rows)) - np.searchsorted(strata, strata)
            counts = np.bincount(strata)
            is_reserved = index_in_stratum < max(1, max_rows // (8 * len(counts)))
            quantiles = np.where(is_reserved, 0, index_in_stratum / counts[strata])
            rows = rows[np.argsort(quantiles, kind="stable")]
        return np.sort(rows[:max_rows])

    def _compute_moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means, variances and `[outputs, columns]` covariances of the columns."""
        X, weights = self.X, self.weights
        weighted_outputs = self.outputs.T * weights
        if scipy.sparse.issparse(X):
            means = weights @ X
            return means, np.maximum(weights @ X.multiply(X) - means**2, 0), weighted_outputs @ X
        blocks = [
            slice(rows[0], rows[-1] + 1) for rows in _split_rows(np.arange(len(X)), X.shape[1])
        ]
        sums, missing = np.zeros((2, X.shape[1]))
        for rows in blocks:
            is_finite = np.isfinite(X[rows])
            sums += weights[rows] @ np.where(is_finite, X[rows], 0.0)
            missing += 0 if is_finite.all() else weights[rows] @ ~is_finite
        means = sums / np.maximum(1 - missing, 1e-12)
        for column in np.flatnonzero(missing):
            values = X[:, column][np.isfinite(X[:, column])]
            if len(values) and values.min() == values.max():
                means[column], self._fills[column] = (
                    values[0] + missing[column],
                    1 - missing[column],
                )
        variances, covariances = np.zeros_like(means), np.zeros((len(weighted_outputs), len(means)))
        for rows in blocks:
            block = _fill_non_finite(X[rows] - means, self._fills)
            variances += weights[rows] @ block**2
            covariances += weighted_outputs[:, rows] @ block
        return means, variances, covariances


def _split_rows(rows: np.ndarray, column_count: int) -> Iterator[np.ndarray]:
    block_size = max(1, MAX_BLOCK_CELLS // column_count)
    return (rows[start : start + block_size] for start in range(0, len(rows), block_size))


def _fill_non_finite(block: np.ndarray, fills: Any) -> np.ndarray:
    np.copyto(block, fills, where=~np.isfinite(block))
    return block


def _to_numeric(X: Any, outputs: np.ndarray) -> Any:
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X).astype(float)
        _fill_non_finite(X.data, 0)
        return X
    if all(dtype.kind in "biuf" for dtype in (X.dtypes if is_pandas(X) else [X.dtype])):
        table = np.asarray(X)
        if table.dtype != object:
            return table
    return np.column_stack([_encode_column(column, outputs) for column in _split_columns(X)])


def _encode_column(column: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Convert a column to floats. Text gets a cross-fitted encoding of the most related output."""
    if column.dtype.kind in "mM":
        return np.where(np.isnat(column), np.nan, column.astype(float))
    try:
        return column.astype(float)
    except (TypeError, ValueError):
        codes = _encode_labels(column)
    sums = np.stack([np.bincount(codes, output) for output in outputs.T])
    target = outputs[:, np.argmax(np.sum(sums**2 / np.bincount(codes), axis=1))]
    splitter = KFold(min(5, len(codes)), shuffle=True, random_state=0)
    encoder = TargetEncoder(target_type="continuous", smooth=1.0, cv=splitter)
    with config_context(transform_output="default"):
        return encoder.fit_transform(codes[:, None], target)[:, 0]


def _split_columns(table: Any) -> list[np.ndarray]:
    if is_pandas(table) and table.ndim == 2:
        return [_replace_na_with_nan(column) for _, column in table.items()]
    return list(np.asarray(table).reshape(len(table), -1).T)


def _replace_na_with_nan(column: Any) -> np.ndarray:
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    return np.asarray(column.astype(object).where(column.notna(), np.nan))


def _encode_labels(column: np.ndarray) -> np.ndarray:
    return np.unique(column.astype(str), return_inverse=True)[1]
