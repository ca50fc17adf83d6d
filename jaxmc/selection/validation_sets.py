"""Fit parameters that hold a validation set, which is indexed by column and never by row."""

from typing import Any

import numpy as np

from jaxmc.selection.column_mapping import ColumnMapping
from jaxmc.selection.tables import as_table, take_columns

# The names in scikit-learn, LightGBM and XGBoost.
_TABLE_PARAMS = ("X_val", "eval_X", "eval_set")
_METADATA_PARAMS = (
    *("y_val", "sample_weight_val", "sample_weight_eval_set", "base_margin_eval_set"),
    *("eval_y", "eval_sample_weight", "eval_class_weight", "eval_init_score", "eval_group"),
    *("eval_qid", "eval_names", "eval_metric", "eval_at"),
)


def is_validation_param(key: str) -> bool:
    """Return whether `key`, after any step prefix, names a validation set or its metadata."""
    return key.rpartition("__")[2] in _TABLE_PARAMS + _METADATA_PARAMS


def remap_validation_param(key: str, value: Any, columns: ColumnMapping) -> Any:
    """Return `value` with the subset's columns if it holds tables, and otherwise unchanged."""
    name = key.rpartition("__")[2]
    if value is None or name not in _TABLE_PARAMS:
        return value
    if name != "eval_set":
        return remap_tables(key, value, columns)
    if _is_pair(value):  # LightGBM also takes one pair
        return remap_tables(key, value[0], columns), value[1]
    if not (isinstance(value, list | tuple) and all(map(_is_pair, value))):
        raise ValueError(f"{key} must be a list of (X, y) pairs, where each X is a 2-D table.")
    return [(remap_tables(key, X, columns), y) for X, y in value]


def remap_tables(key: str, value: Any, columns: ColumnMapping) -> Any:
    """Return a table, or a tuple of tables, with the subset's columns."""
    if isinstance(value, tuple):
        return tuple(remap_tables(key, table, columns) for table in value)
    table, kept = as_table(value), columns.get_index_mask(key)
    if table.shape[1] != len(kept):
        raise ValueError(
            f"{key} has {table.shape[1]} columns, but the step that takes it receives {len(kept)}."
        )
    return take_columns(table, kept)


def _is_pair(value: Any) -> bool:
    if not (isinstance(value, list | tuple) and len(value) == 2):
        return False
    first = value[0]
    if isinstance(first, list | tuple):  # a nested list is a table if its entries are rows
        return len(first) > 0 and np.ndim(first[0]) == 1
    return np.ndim(first) == 2
