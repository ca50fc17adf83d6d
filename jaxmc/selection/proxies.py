"""The shortlist of columns on the device, and the proxies that score its subsets."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import LinearRegression, Ridge

from jaxmc.selection import backends
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.device import dispatch
from jaxmc.selection.device.batching import ModelFolds
from jaxmc.selection.device.folds import Split, UnsupportedError
from jaxmc.selection.device.trees import BoostedTreeFolds, build_tree_folds
from jaxmc.selection.feature_groups import FeatureGroups
from jaxmc.selection.forward_subsets import (
    MIN_VARIANCE,
    ColumnConstraints,
    ForwardSubsets,
    LeastSquares,
)
from jaxmc.selection.host_callback import ExternalScorer
from jaxmc.selection.numeric_table import NumericTable

MAX_COLUMNS = 1024  # on the shortlist
MAX_FOLDS = 5  # of a proxy
_SQUARED_ERROR_METRICS = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")


@dataclasses.dataclass(frozen=True)
class ProxyConfig:
    """How many rows each proxy samples from a larger table. All are heuristic."""

    linear_rows: int = 8192
    neighbor_rows: int = 2048
    tree_rows: int = 4096


CONFIG = ProxyConfig()


def get_unsupported_reason(estimator: Any) -> str:
    """Return why the device has no model of `estimator`, or ""."""
    try:
        dispatch.get_model_builder(dispatch.split_pipeline(estimator)[1])
    except UnsupportedError as reason:
        return str(reason)
    return ""


def is_linear_model(estimator: Any) -> bool:
    """Return whether `estimator` is one of the linear models that the device has."""
    return not get_unsupported_reason(estimator) and not hasattr(
        dispatch.split_pipeline(estimator)[1], "n_neighbors"
    )


def is_least_squares(validation: CrossValidation) -> bool:
    """Return whether the estimator, the metric and the folds ask for what `LeastSquares` scores."""
    return (
        is_linear_model(validation.estimator)
        and type(dispatch.split_pipeline(validation.estimator)[1]) in (LinearRegression, Ridge)
        and validation.scoring in _SQUARED_ERROR_METRICS
        and validation.has_exchangeable_rows
    )


@dataclasses.dataclass(frozen=True)
class Shortlist:
    """The columns that playouts can add, padded so that similar tables share compiled programs."""

    validation: CrossValidation
    table: NumericTable
    groups: FeatureGroups
    columns: np.ndarray  # sorted indices into the table
    max_steps: int

    @classmethod
    def from_priority(
        cls,
        validation: CrossValidation,
        table: NumericTable,
        groups: FeatureGroups,
        priority: np.ndarray,
        max_size: int,
    ) -> "Shortlist":
        """List the groups of highest `priority`, for playouts of up to `max_size` columns."""
        order = np.lexsort((-priority, ~groups.is_forced)).tolist()
        is_listed, column_count = np.zeros(len(groups), bool), 0
        widths: list[int] = groups.widths.tolist()
        for group in order:
            if widths[group] <= min(max_size, MAX_COLUMNS - column_count):
                is_listed[group] = True
                column_count += widths[group]
        columns = np.flatnonzero(groups.to_column_masks(is_listed))
        multiple = 2 if max_size <= 16 else 8
        return cls(validation, table, groups, columns, max(4, -(-max_size // multiple) * multiple))

    @functools.cached_property
    def padded_count(self) -> int:
        """A power of two, or three quarters of one."""
        count = max(32, len(self.columns), self.max_steps + 1)
        power = 1 << (count - 1).bit_length()
        return 3 * power // 4 if 256 <= count <= 3 * power // 4 else power

    def pad(self, values: np.ndarray, fill: Any = 0) -> np.ndarray:
        """Convert `[..., columns of the table]` values to `[..., padded_count]`."""
        return self._pad_listed(values[..., self.columns], fill)

    def from_group_masks(self, masks: np.ndarray) -> np.ndarray:
        """Convert `[..., groups]` masks to `[..., padded_count]` masks."""
        return self.pad(self.groups.to_column_masks(masks))

    def to_group_masks(self, masks: np.ndarray) -> np.ndarray:
        """Convert `[..., padded_count]` masks to `[..., groups]` masks."""
        column_masks = np.zeros((*masks.shape[:-1], len(self.groups.group_ids)), bool)
        column_masks[..., self.columns] = masks[..., : len(self.columns)]
        return self.groups.from_column_masks(column_masks)

    def build_problem(self, prior_gains: np.ndarray, size: Any, sharpness: Any) -> ForwardSubsets:
        """Return the problem with these fields. `prior_gains` is for the columns of the table."""
        arrays = _to_floats(self.pad(prior_gains)), np.int32(size), _to_floats(sharpness)
        gains, size, sharpness = jax.device_put(arrays)
        model, constraints = self.least_squares, self._constraints
        return ForwardSubsets(
            model, gains, constraints, size, sharpness, ExternalScorer(), self.max_steps
        )

    @functools.cached_property
    def least_squares(self) -> LeastSquares:
        """Ridge regression with the estimator's penalty, if it is a linear model."""
        gram = self._pad_listed(self._pad_listed(self.table.compute_gram(self.columns)).T)
        gram[np.diag_indices_from(gram)] += np.clip(
            self.pad(self._get_penalties()), MIN_VARIANCE, 1e6
        )
        return LeastSquares(
            *jax.device_put((_to_floats(gram), _to_floats(self.pad(self.table.moments))))
        )

    def build_model_proxy(self, generator: np.random.Generator) -> ModelFolds:
        """Return the estimator's JAX model, or raise `UnsupportedError`."""
        is_linear = is_linear_model(self.validation.estimator)
        rows = self.table.sample_rows(
            CONFIG.linear_rows if is_linear else CONFIG.neighbor_rows, generator
        )
        validation = self.validation.with_folds(self._get_splits())
        if is_linear and validation.has_exchangeable_rows:
            # Among subsets of one size, the training error predicts as well, in half the time.
            validation = validation.with_folds([(rows, rows)])
        if len(rows) < len(self.table.weights):
            try:
                validation = validation.with_rows(rows)
            except ValueError as error:
                raise UnsupportedError(str(error)) from None
        mask = np.isin(np.arange(len(self.groups.group_ids)), self.columns)
        padding = self.padded_count - len(self.columns)
        return backends.build_model_folds(validation.with_columns(mask).with_brier_score(), padding)

    def build_tree_proxy(self, generator: np.random.Generator) -> BoostedTreeFolds:
        """Return boosted trees on the user's folds, or on three random ones if those suffice."""
        table, rows = self.table, self.table.sample_rows(CONFIG.tree_rows, generator)
        splits = [(np.isin(rows, train), np.isin(rows, test)) for train, test in self._get_splits()]
        splits = [(train, test) for train, test in splits if train.any() and test.any()]
        if self.validation.has_exchangeable_rows or not splits:
            fold_ids = generator.permutation(len(rows)) % 3
            splits = [(fold_ids != fold, fold_ids == fold) for fold in range(3)]
        classify = table.labels is not None and table.labels.shape[1] == 1
        targets = table.labels[rows, 0] if classify else table.outputs[rows]  # type: ignore[index]
        X = self._pad_listed(table.standardize(rows, self.columns))
        return build_tree_folds(X, targets, table.weights[rows], splits, classify)

    @functools.cached_property
    def _constraints(self) -> ColumnConstraints:
        groups, group_ids = self.groups, self.groups.group_ids
        remaining_cost = groups.max_cost - groups.costs @ groups.is_forced
        remaining_cost = max(remaining_cost, np.finfo(np.float32).tiny)
        costs = ~groups.is_forced * groups.costs / remaining_cost
        needed = np.maximum(0, groups.min_size - np.arange(self.max_steps + 1))
        reserves = (
            groups.compute_min_costs(~groups.is_forced).take(needed, mode="clip") / remaining_cost
        )
        constraints = ColumnConstraints(
            group_ids=self.pad(group_ids, -1).astype(np.int32),  # type: ignore[arg-type]
            is_forced=self.pad(groups.is_forced[group_ids]),  # type: ignore[arg-type]
            widths=self.pad(groups.widths[group_ids]).astype(np.int32),  # type: ignore[arg-type]
            costs=_to_floats(self.pad(costs[group_ids])),  # type: ignore[arg-type]
            reserves=_to_floats(reserves),  # type: ignore[arg-type]
        )
        return jax.device_put(constraints)

    def _get_splits(self) -> list[Split]:
        folds = self.validation.folds
        return [folds[i] for i in np.unique(np.linspace(0, len(folds) - 1, MAX_FOLDS).astype(int))]

    def _get_penalties(self) -> np.ndarray:
        """Return `[columns]` penalties for columns of variance 1 and weights that sum to 1."""
        estimator, variances = self.validation.estimator, self.table.variances
        weights = self.validation.sample_weight
        alpha, scaler = 1.0, None
        if is_linear_model(estimator):
            scaler, final = dispatch.split_pipeline(estimator)
            alpha = getattr(dispatch.get_model_builder(final), "keywords", {}).get("alpha", 0)
            if not (scaler and scaler.with_std):
                alpha /= np.where(variances > 0, variances, 1)
        total_weight = len(self.table.weights) if weights is None else weights.sum()
        return np.broadcast_to(alpha / total_weight, variances.shape)

    def _pad_listed(self, values: np.ndarray, fill: Any = 0) -> np.ndarray:
        padding = [(0, 0)] * (values.ndim - 1) + [(0, self.padded_count - len(self.columns))]
        return np.pad(values, padding, constant_values=fill)


def _to_floats(values: Any) -> np.ndarray:
    return np.asarray(values, jnp.result_type(float))
