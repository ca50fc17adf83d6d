"""Indexing and validation of tables: NumPy arrays, pandas DataFrames and sparse matrices."""

import numbers
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from jaxmc._validation import is_pandas


def as_table(X: Any) -> Any:
    """Return `X` as a 2-D array, DataFrame or CSR matrix, with its names and dtypes."""
    if scipy.sparse.issparse(X):
        X = X.tocsr()
    elif not is_pandas(X):
        X = np.asarray(X)
    if X.ndim != 2:
        raise ValueError(f"X must be a table of shape [rows, columns]; got shape {X.shape}.")
    if 0 in X.shape:  # with the message that check_estimator expects
        axis_name = "feature" if X.shape[0] else "sample"
        raise ValueError(
            f"X has 0 {axis_name}(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    return X


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Return the rows of a table or a target at the indices `rows`."""
    if data is None:
        return None
    return data.take(rows) if is_pandas(data) else data[rows]


def take_columns(X: Any, mask: np.ndarray) -> Any:
    """Return the columns of a table where `mask` is true."""
    return X.iloc[:, mask] if is_pandas(X) else X[:, mask]


def to_dense(X: Any) -> Any:
    """Return a sparse matrix as an array, and any other table unchanged."""
    return X.toarray() if scipy.sparse.issparse(X) else X


def find_non_finite_columns(X: Any) -> list[Any]:
    """Return the names, or else the indices, of the columns that hold NaN or infinity."""
    if scipy.sparse.issparse(X):
        return np.unique(X.indices[~np.isfinite(X.data)]).tolist()
    if is_pandas(X):
        return X.columns[(X.isna() | X.isin([np.inf, -np.inf])).any().to_numpy()].tolist()
    if X.dtype.kind not in "fO":
        return []
    return np.flatnonzero(((X != X) | (np.inf == X) | (-np.inf == X)).any(axis=0)).tolist()


def find_text_columns(X: Any) -> list[Any]:
    """Return the names, or else the indices, of the columns that are not numeric."""
    if is_pandas(X):
        return [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]
    if X.dtype.kind not in "OSU":
        return []
    is_number = np.vectorize(lambda cell: isinstance(cell, numbers.Number), otypes=[bool])
    return np.flatnonzero(~is_number(X).all(axis=0)).tolist()


def has_empty_column(X: Any, missing_value: Any) -> bool:
    """Return whether some column holds only NaN or `missing_value`."""
    if scipy.sparse.issparse(X):
        counts = np.bincount(X.indices[np.isnan(X.data) | (X.data == missing_value)])
    elif is_pandas(X):
        counts = (X.isna() | X.isin([missing_value])).sum().to_numpy()
    else:
        counts = ((X != X) | (missing_value == X)).sum(axis=0)
    return bool((counts == X.shape[0]).any())


def check_columns(X: Any, get_failure: Callable[[], str]) -> None:
    """Raise an error that names the columns with text, NaN or infinity, if the estimator fails.

    A search would avoid such columns silently. Tags do not tell whether a pipeline imputes or
    encodes, so `get_failure()` fits all columns, and returns the exception's text or "".
    """
    checks = (
        (
            find_text_columns,
            "text or other objects",
            r"could not convert|real number, not '(?!NAType)|dtype='numeric'",
            "an encoder such as OneHotEncoder",
        ),
        (
            find_non_finite_columns,
            "NaN or infinity",
            r"\b(nans?|infs?|infinity|missing|NAType)\b",
            "an imputer such as SimpleImputer",
        ),
    )
    for find_columns, content, pattern, missing_step in checks:
        if (columns := find_columns(X)) and re.search(pattern, failure := get_failure(), re.I):
            is_type_error = failure.startswith("TypeError") and find_columns is find_text_columns
            suffix = f" and {len(columns) - 20} more" if len(columns) > 20 else ""
            raise (TypeError if is_type_error else ValueError)(
                f"X holds {content} in columns {columns[:20]}{suffix}. Put {missing_step} in the "
                f"pipeline, or drop those columns. The estimator raised {failure.splitlines()[0]}"
            )
