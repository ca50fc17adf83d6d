"""Builds the JAX equivalent of a scikit-learn estimator, or raises with the reason."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import has_fit_parameter

from jaxmc.selection.device import metrics
from jaxmc.selection.device.batching import ModelFolds
from jaxmc.selection.device.folds import (
    FoldModel,
    SampleWeights,
    Split,
    StandardizedFold,
    UnsupportedError,
    pad_rows,
    standardize_fold,
)
from jaxmc.selection.device.linear import build_lda, build_ridge
from jaxmc.selection.device.logistic import build_logistic
from jaxmc.selection.device.neighbors import build_neighbors

MAX_CELLS = 2**28  # over all folds

# Any other parameter must have its default, so one that a later scikit-learn adds is rejected.
_IGNORED_PARAMS = {"copy_X", "n_jobs", "random_state", "verbose", "max_iter", "store_covariance"}
_NEIGHBOR_PARAMS = {"n_neighbors", "algorithm", "leaf_size"}
_SUPPORTED_PARAMS = {
    LinearRegression: {"tol"},
    Ridge: {"alpha", "tol"},
    RidgeClassifier: {"alpha", "tol", "class_weight"},
    LogisticRegression: {"C", "alpha", "tol", "class_weight"},
    LinearDiscriminantAnalysis: {"n_components"},
    KNeighborsClassifier: _NEIGHBOR_PARAMS,
    KNeighborsRegressor: _NEIGHBOR_PARAMS,
}
_EQUIVALENT_VALUES = {
    "solver": ["cholesky", "svd", "lbfgs", "newton-cg", "newton-cholesky"],
    "penalty": ["l2"],
    "metric": ["euclidean"],
}


def build_model_folds(
    estimator: Any,
    X: np.ndarray,
    y: np.ndarray,
    splits: list[Split],
    scoring: Any,
    sample_weights: SampleWeights | None = None,
) -> ModelFolds:
    """Standardize each fold and copy it to the device.

    Args:
        estimator: A scikit-learn estimator, alone or after a `StandardScaler`.
        X: `[rows, features]` finite numbers.
        y: `[rows]` labels, or floats for a regressor.
        splits: The training and test indices of each fold.
        scoring: The name of a metric, or None for the estimator's default.
        sample_weights: Finite, non-negative weights for the scaler, the model and the metric.

    Raises:
        UnsupportedError: If the device cannot reproduce scikit-learn's scores.
    """
    scaler, final = split_pipeline(estimator)
    classify = is_classifier(final)
    build_model = get_model_builder(final)
    targets = np.unique(y)[:, None] == y[None] if classify else (y - y.mean())[None]
    metric = _get_metric_name(scoring, classify, y)
    sample_weights = sample_weights or SampleWeights()
    if sample_weights.model is not None and not has_fit_parameter(final, "sample_weight"):
        raise UnsupportedError(f"{type(final).__name__} takes no sample weights")
    scaler_weights, model_weights, metric_weights = (
        np.ones(len(y)) if weights is None else weights for weights in sample_weights
    )
    check_cell_count(X.shape, splits)
    for train, test in splits:
        if not (scaler_weights[train].any() and metric_weights[test].any()):
            raise UnsupportedError("a fold has no training or no test row of positive weight")
        weighted_split = train[model_weights[train] > 0], test[metric_weights[test] > 0]
        _check_split(weighted_split, targets, metric, getattr(final, "n_neighbors", 2))
    train_size, test_size = (max(map(len, side)) for side in zip(*splits, strict=True))

    def build_fold(train: np.ndarray, test: np.ndarray) -> tuple[FoldModel, np.ndarray, np.ndarray]:
        weights = _apply_class_weight(final, y[train], model_weights[train])
        has_scaler = scaler is not None and scaler.with_std
        X_train, X_test, scales = standardize_fold(
            X[train], X[test], weights, scaler_weights[train] if has_scaler else None
        )
        fold = StandardizedFold(
            train=pad_rows(X_train, train_size),
            test=pad_rows(X_test, test_size),
            scales=scales,
            targets=pad_rows(targets[:, train], train_size),
            weights=pad_rows(weights, train_size),
        )
        del X_train, X_test  # lowers the peak memory
        row_weights = pad_rows(metric_weights[test] / metric_weights[test].sum(), test_size)
        arrays = build_model(fold), pad_rows(targets[:, test], test_size), row_weights
        return jax.tree.map(_to_jax_precision, arrays)

    folds = [build_fold(train, test) for train, test in splits]
    stacked = jax.tree.map(lambda *arrays: jax.device_put(np.stack(arrays)), *folds)
    # k-NN's probabilities are float64 for any dtype of X.
    is_float32 = X.dtype == np.float32 and not isinstance(final, KNeighborsClassifier)
    min_log_proba = np.log(np.finfo(np.float32 if is_float32 else float).eps)
    tolerance = get_row_tolerance(metric, sum(len(test) for _, test in splits))
    min_log_proba, tolerance = jax.device_put(tuple(_to_jax_precision([min_log_proba, tolerance])))
    model, test_targets, row_weights = stacked
    min_size = getattr(final, "n_components", None) or 1  # LDA raises on fewer columns
    return ModelFolds(
        model, test_targets, row_weights, min_log_proba, tolerance, X.shape[1], metric, min_size
    )


def check_cell_count(shape: tuple[int, ...], splits: list[Split]) -> None:
    """Raise if a dense table of `shape`, or its folds together, would exceed `MAX_CELLS`."""
    row_count = max(shape[0], sum(len(train) + len(test) for train, test in splits))
    if (cell_count := shape[1] * row_count) > MAX_CELLS:
        raise UnsupportedError(f"the folds hold {cell_count:,} cells; its limit is {MAX_CELLS:,}")


def get_row_tolerance(metric: str, row_count: int) -> float:
    """Return the fraction of the test rows on which the device may differ from scikit-learn."""
    if metric in metrics.LABEL_METRICS:
        return max(2.01 / row_count, 0.0025)
    if metric.startswith(("neg_log_loss", "average_precision")):  # one row can change these much
        return 0
    return 0.002  # changes the others by less than 0.001


def split_pipeline(estimator: Any) -> tuple[StandardScaler | None, Any]:
    """Return the scaler, if any, and the final estimator."""
    steps = [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]
    *transformers, final = [step for step in steps if step not in (None, "passthrough")] or [None]
    if [type(step) for step in transformers] not in ([], [StandardScaler]):
        raise UnsupportedError("the only step that may come before the model is a StandardScaler")
    return (transformers[0] if transformers else None), final


def get_model_builder(final: Any) -> Callable[[StandardizedFold], FoldModel]:
    """Return the function that builds the device model for the estimator `final`, or raise."""
    cls = type(final)
    if cls not in _SUPPORTED_PARAMS:
        raise UnsupportedError(f"it has no {cls.__name__}")
    params, defaults = final.get_params(deep=False), cls().get_params()
    for name in sorted(params.keys() - _IGNORED_PARAMS - _SUPPORTED_PARAMS[cls]):
        allowed = [defaults[name], *_EQUIVALENT_VALUES.get(name, [])]
        if np.ndim(params[name]) or params[name] not in allowed:
            raise UnsupportedError(f"it has no {cls.__name__}({name}={params[name]!r})")

    if cls is LinearDiscriminantAnalysis:
        return build_lda
    if cls is LinearRegression:
        return functools.partial(build_ridge, alpha=0, classify=False, cutoff=final.tol)
    if cls in (KNeighborsClassifier, KNeighborsRegressor):
        k = final.n_neighbors
        return functools.partial(build_neighbors, k=k, classify=is_classifier(final))
    # scikit-learn 1.10 replaced LogisticRegression's C by alpha.
    name = "alpha" if params.get("C", "deprecated") == "deprecated" else "C"
    value = params[name]
    if not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
        raise UnsupportedError(
            f"{cls.__name__} needs a positive scalar penalty; got {name}={value!r}"
        )
    alpha = 1 / float(value) if name == "C" else float(value)
    if cls is LogisticRegression:
        return functools.partial(build_logistic, alpha=alpha)
    return functools.partial(build_ridge, alpha=alpha, classify=is_classifier(final))


def _get_metric_name(scoring: Any, classify: bool, y: np.ndarray) -> str:
    name = ("accuracy" if classify else "r2") if scoring is None else scoring
    supported = metrics.CLASSIFICATION_METRICS if classify else metrics.REGRESSION_METRICS
    if not (isinstance(name, str) and name in supported):
        raise UnsupportedError(f"it has no metric {name!r} for this model")
    # The positive class is the label 1, which need not sort last.
    if name in ("f1", "average_precision") and len(classes := np.unique(y)) == 2:
        return f"{name}_first_class" if classes[0] == 1 else name
    return name


def _apply_class_weight(final: Any, y: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    if (class_weight := getattr(final, "class_weight", None)) is None:
        return sample_weight
    classes, indices = np.unique(y, return_inverse=True)
    # For "balanced", LogisticRegression sums each class's weights and RidgeClassifier counts rows.
    row_counts = sample_weight if type(final) is LogisticRegression else None
    factors = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=row_counts)
    return sample_weight * factors[indices]


def _check_split(split: Split, targets: np.ndarray, metric: str, min_train_size: int) -> None:
    """Raise unless the fit and the metric are defined on `split`, the rows of positive weight."""
    train, test = split
    if len(train) < max(min_train_size, len(targets) + 1):
        raise UnsupportedError(f"a fold has too few rows: {len(train)} to train on")
    if targets.dtype == bool and not targets[:, train].any(axis=1).all():
        raise UnsupportedError("a class is missing from the training rows of a fold")
    if metric in metrics.PROBABILITY_METRICS and not targets[:, test].any(axis=1).all():
        raise UnsupportedError(f"{metric} needs every class among the test rows of every fold")
    if metric == "r2" and np.ptp(targets[0, test]) == 0:
        raise UnsupportedError("y is constant on the test rows of a fold")


def _to_jax_precision(values: Any) -> np.ndarray:
    return np.asarray(values, jnp.result_type(float))
