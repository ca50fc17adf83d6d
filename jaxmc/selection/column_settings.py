"""The per-column parameters of scikit-learn, LightGBM and XGBoost, and how each follows a subset.

Classes are identified by name, so no optional library or experimental class is imported.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from jaxmc._validation import is_pandas
from jaxmc.selection.column_mapping import ColumnMapping

# (name, value, columns) -> the value for the subset, or `value` itself if it refers to no column.
type Rule = Callable[[str, Any, ColumnMapping], Any]
type Rules = dict[str, Rule]


def is_collection(value: Any) -> bool:
    """Return whether `value` has entries, and is not a string."""
    return (
        hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def _remap_entries(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap one entry per column, or a dict from column names to entries."""
    if not (is_collection(value) and len(value)):
        return value
    if isinstance(value, dict):
        return {column: entry for column, entry in value.items() if columns.is_kept(column)} or None
    kept = columns.get_entry_mask(name, len(value))
    if isinstance(value, np.ndarray):
        return value[kept]
    entries = [entry for entry, is_kept in zip(value, kept, strict=True) if is_kept]
    return tuple(entries) if isinstance(value, tuple) else entries


def _remap_last_axis(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap a `[..., columns]` array."""
    if not is_collection(value):
        return value
    array = np.asarray(value)
    return array[..., columns.get_entry_mask(name, array.shape[-1])]


def _remap_selection(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap column indices, column names or a mask."""
    return columns.select(value)[0] or None if is_collection(value) else value


def _remap_groups(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap groups of column indices, and omit those with no column left."""
    if not is_collection(value):
        return value
    return [remaining for group in value if (remaining := columns.select(list(group))[0])] or None


def _reject_setting(name: str, value: Any, columns: ColumnMapping) -> Any:
    if value is None or (isinstance(value, str) and not value):
        return value
    raise ValueError(
        f"{name} depends on all columns of X, and cannot be remapped to a subset. Remove it "
        "while selecting columns."
    )


def _reject_array(name: str, value: Any, columns: ColumnMapping) -> Any:
    return _reject_setting(name, value, columns) if is_collection(value) else value


def _remap_metric_params(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap the weights and variances of a distance."""
    rules: Rules = {"w": _remap_last_axis, "V": _remap_last_axis, "VI": _reject_array}
    if not (isinstance(value, dict) and rules.keys() & value.keys()):
        return value
    keys = rules.keys() & value.keys()
    return value | {key: rules[key](f"{name}[{key!r}]", value[key], columns) for key in keys}


def _remap_kernel(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap the anisotropic length scales of a Gaussian process kernel, and their bounds."""
    min_ndim = {"length_scale": 1, "length_scale_bounds": 2}
    changes = {
        key: _remap_entries(f"{name}__{key}", entries, columns)
        for key, entries in (value.get_params() if hasattr(value, "get_params") else {}).items()
        if np.ndim(entries) == min_ndim.get(key.rpartition("__")[2]) and len(entries) > 1
    }
    return clone(value).set_params(**changes) if changes else value


def _parse_groups(text: str) -> list[list[int]]:
    """Parse "[0,1],[2]", with or without outer brackets."""
    groups = re.findall(r"\[([^][]*)\]", text)
    return [[int(index) for index in re.findall(r"-?\d+", group)] for group in groups]


def _remap_lightgbm_entries(name: str, value: Any, columns: ColumnMapping) -> Any:
    if isinstance(value, str) and value:
        return ",".join(_remap_entries(name, value.split(","), columns))
    return _remap_entries(name, value, columns)


def _remap_lightgbm_groups(name: str, value: Any, columns: ColumnMapping) -> Any:
    groups = _parse_groups(value) if isinstance(value, str) else value
    if not (is_collection(groups) and any(map(len, groups))):
        return value
    return _remap_groups(name, groups, columns)


def _remap_lightgbm_fit_categories(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap a list that may mix indices and names. `fit` ignores any other type."""
    if not isinstance(value, list):
        return value
    # An empty list, unlike "auto", does not make the columns of dtype "category" categorical.
    return [
        column
        for entry in value
        for column in (
            [entry] * bool(columns.is_kept(entry))
            if isinstance(entry, str)
            else columns.select([entry])[0]
        )
    ]


def _remap_lightgbm_categories(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap a constructor's index, indices, or string of those."""
    if value is None or (isinstance(value, str) and value in ("", "auto")):
        return value
    if isinstance(value, str):
        value = value.removeprefix("name:").split(",")
    entries = [
        int(entry) if isinstance(entry, str) and entry.strip().isdigit() else entry
        for entry in (value if is_collection(value) else [value])
    ]
    return _remap_lightgbm_fit_categories(name, entries, columns) or None


def _remap_xgboost_monotone(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap a dict, or a tuple or its string, which XGBoost pads with zeros."""
    if not isinstance(value, str | tuple):
        return _remap_entries(name, value, columns)
    signs = [*map(int, re.findall(r"-?\d+", value))] if isinstance(value, str) else list(value)
    if not signs:
        return value
    padding = [0] * (len(columns.get_index_mask(name)) - len(signs))
    return tuple(map(int, _remap_entries(name, signs + padding, columns)))


def _remap_xgboost_groups(name: str, value: Any, columns: ColumnMapping) -> Any:
    """Remap a string of indices or lists of names. No group, unlike None, forbids interactions."""
    if isinstance(value, str) and value:
        return str(_remap_groups(name, _parse_groups(value), columns) or [])
    if not is_collection(value):
        return value
    groups = ([column for column in group if columns.is_kept(column)] for group in value)
    return [group for group in groups if group]


_TREE_RULES: Rules = {"categorical_features": _remap_selection, "monotonic_cst": _remap_entries}
_LIGHTGBM_CATEGORIES = (
    *("categorical_feature", "categorical_features", "categorical_column"),
    *("cat_feature", "cat_column"),
)
_LIGHTGBM_GAINS = ("feature_contri", "feature_contrib", "feature_penalty", "fc", "fp")
_LIGHTGBM_ENTRIES = (
    *("monotone_constraints", "monotone_constraint", "monotonic_cst", "mc", *_LIGHTGBM_GAINS),
    *("max_bin_by_feature", "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled"),
)
_LIGHTGBM_FILES = (
    *("forcedsplits_filename", "forced_splits_filename", "forced_splits_file", "forced_splits"),
    *("fs", "forcedbins_filename"),
)
# By "package.Class". A subclass inherits the rules.
_CONSTRUCTOR_RULES: dict[str, Rules] = {
    "sklearn.BaseDecisionTree": _TREE_RULES,
    "sklearn.BaseForest": _TREE_RULES,
    "sklearn.BaseHistGradientBoosting": _TREE_RULES | {"interaction_cst": _remap_groups},
    "sklearn.OneHotEncoder": {"categories": _remap_entries, "drop": _remap_entries},
    "sklearn.OrdinalEncoder": {"categories": _remap_entries},
    "sklearn.TargetEncoder": {"categories": _remap_entries},
    "sklearn.KBinsDiscretizer": {"n_bins": _remap_entries},
    "sklearn.SplineTransformer": {"knots": _remap_last_axis},
    "sklearn.IterativeImputer": {"min_value": _remap_entries, "max_value": _remap_entries},
    "sklearn._BaseDiscreteNB": {"alpha": _remap_entries, "min_categories": _remap_entries},
    "sklearn.FactorAnalysis": {"noise_variance_init": _remap_entries},
    "sklearn._BaseKMeans": {"init": _remap_last_axis},
    "sklearn.BaseMixture": {
        "means_init": _remap_last_axis,
        "mean_prior": _remap_last_axis,
        "precisions_init": _reject_array,
        "covariance_prior": _reject_array,
    },
    "sklearn.NeighborsBase": {"metric_params": _remap_metric_params},
    "sklearn.GaussianProcessClassifier": {"kernel": _remap_kernel},
    "sklearn.GaussianProcessRegressor": {"kernel": _remap_kernel},
    "lightgbm.LGBMModel": {
        **dict.fromkeys(_LIGHTGBM_CATEGORIES, _remap_lightgbm_categories),
        **dict.fromkeys(_LIGHTGBM_ENTRIES, _remap_lightgbm_entries),
        **dict.fromkeys(_LIGHTGBM_FILES, _reject_setting),
        "interaction_constraints": _remap_lightgbm_groups,
    },
    "xgboost.XGBModel": {
        "monotone_constraints": _remap_xgboost_monotone,
        "interaction_constraints": _remap_xgboost_groups,
        "feature_types": _remap_entries,
        "feature_weights": _remap_entries,
    },
}
_FIT_RULES: dict[str, Rules] = {
    "sklearn.BaseSGD": {"coef_init": _remap_last_axis},
    "lightgbm.LGBMModel": {
        "categorical_feature": _remap_lightgbm_fit_categories,
        "feature_name": _remap_entries,
        "init_model": _reject_setting,
    },
    "xgboost.XGBModel": {"feature_weights": _remap_entries, "xgb_model": _reject_setting},
}


def get_class_names(cls: type) -> frozenset[str]:
    """Return "package.Class" for `cls` and each of its base classes."""
    return frozenset(f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__)


def get_constructor_rules(step: Any) -> Rules:
    """Return the rules of the per-column constructor parameters of `step`, by name."""
    return _merge_rules(_CONSTRUCTOR_RULES, step)


def get_fit_rules(step: Any) -> Rules:
    """Return the rules of the per-column parameters of `step.fit`, by name."""
    return _merge_rules(_FIT_RULES, step)


def apply_feature_names(
    step: Any, fit_params: dict[str, Any], columns: ColumnMapping
) -> ColumnMapping:
    """Return `columns` under the names that `fit_params` give them, if any."""
    if "feature_name" in get_fit_rules(step) and is_collection(fit_params.get("feature_name")):
        return columns.with_names(list(fit_params["feature_name"]), "feature_name")
    return columns


def remap_settings(
    step: Any, settings: dict[str, Any], fit_params: dict[str, Any], columns: ColumnMapping
) -> None:
    """Rewrite the per-column ones of `settings`, the constructor parameters of `step`, in place."""
    changes = {
        name: remapped
        for name, rule in get_constructor_rules(step).items()
        if name in settings
        and (remapped := rule(name, settings[name], columns)) is not settings[name]
    }
    if "lightgbm.LGBMModel" in get_class_names(type(step)):
        _check_lightgbm_category_names(changes, fit_params, columns.table)
        if changes.get("interaction_constraints", ...) is None:
            # LightGBM splits only on listed columns, but reads an empty list as no constraint.
            changes |= dict.fromkeys(settings.keys() & _LIGHTGBM_GAINS)
            changes["feature_contri"] = [0] * int(columns.get_index_mask("feature_contri").sum())
    if changes:
        step.set_params(**changes)


def _check_lightgbm_category_names(
    settings: dict[str, Any], fit_params: dict[str, Any], table: Any
) -> None:
    """Raise for names in the constructor, which LightGBM rejects unless it overrides the list."""
    if isinstance(fit_params.get("categorical_feature"), list):
        return
    for name in settings.keys() & _LIGHTGBM_CATEGORIES:
        for column in settings[name] or []:
            dtype = table.dtypes.get(column) if is_pandas(table) else None
            if isinstance(column, str) and str(dtype) != "category":
                raise ValueError(
                    f"{name} lists the name {column!r}, but LightGBM's constructor takes only "
                    "indices. Pass categorical_feature to fit, or use the dtype 'category'."
                )


def _merge_rules(rules_by_class: dict[str, Rules], step: Any) -> Rules:
    class_names = sorted(get_class_names(type(step)) & rules_by_class.keys())
    return {name: rule for cls in class_names for name, rule in rules_by_class[cls].items()}
