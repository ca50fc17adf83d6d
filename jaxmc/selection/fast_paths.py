"""scikit-learn's fits and scores, without `clone`, `Pipeline`'s dispatch and the label checks.

Those cost about as much as a small fit. With these paths the host scores 1.7 to 2.1 times as fast
as `cross_val_score` (docs/benchmarks.md, "Scorers").
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from jaxmc.selection.column_settings import get_constructor_rules

# (y_true, y_pred) -> the score, or None in an edge case that is left to scikit-learn.
FastMetric = Callable[[np.ndarray, np.ndarray], float | None]
# The second overrides the first only to document it.
_ACCURACY_METHODS = (ClassifierMixin.score, KNeighborsClassifier.score)


def is_simple_estimator(estimator: Any) -> bool:
    """Return whether every step is a scikit-learn class with immutable parameters.

    Then it lists no columns, and a shallow copy of each step is equivalent to a clone.
    """
    if not type(estimator).__module__.startswith("sklearn."):
        return False
    # Not get_params, which misses callbacks, metadata requests and set_output.
    attributes = dict(vars(estimator))
    if type(estimator) is Pipeline:
        *transformers, final = (step for _, step in attributes.pop("steps"))
        if estimator.memory is not None or estimator.verbose or not is_simple_estimator(final):
            return False
        if not all(
            is_simple_estimator(step) and hasattr(step, "fit_transform") for step in transformers
        ):
            return False
    per_column_params = get_constructor_rules(estimator)
    return all(
        _is_immutable(value) and not (name in per_column_params and isinstance(value, tuple))
        for name, value in attributes.items()
    )


def fit_simple_estimator(estimator: Any, X: Any, y: Any) -> Any:
    """Return `clone(estimator).fit(X, y)` for an estimator that `is_simple_estimator` accepts."""
    model = _copy_steps(estimator)
    *transformers, final = _get_steps(model)
    for transformer in transformers:
        X = transformer.fit_transform(X, y)
    final.fit(X, y)
    return model


def predict_simple_estimator(model: Any, X: Any) -> Any:
    """Return `model.predict(X)` for a model from `fit_simple_estimator`."""
    *transformers, final = _get_steps(model)
    for transformer in transformers:
        X = transformer.transform(X)
    return final.predict(X)


def get_fast_metric(estimator: Any, scoring: Any, y: Any) -> FastMetric | None:
    """Return accuracy, R² or the negated MSE without input validation, or None for the rest."""
    if np.ndim(y) != 1:
        return None
    final = _get_steps(estimator)[-1]
    score_method = getattr(type(final), "score", None) if scoring is None else None
    if isinstance(final, ClassifierMixin):
        return _compute_accuracy if is_accuracy(estimator, scoring) else None
    dtype = np.asarray(y).dtype
    if not (isinstance(final, RegressorMixin) and (dtype == np.float64 or dtype.kind == "i")):
        return None
    if scoring == "r2" or score_method is RegressorMixin.score:
        return _compute_r2
    return _compute_neg_mse if scoring == "neg_mean_squared_error" else None


def is_accuracy(estimator: Any, scoring: Any) -> bool:
    """Return whether the metric is accuracy, by name or as the estimator's `score` method."""
    score_method = getattr(type(_get_steps(estimator)[-1]), "score", None)
    return score_method in _ACCURACY_METHODS if scoring is None else bool(scoring == "accuracy")


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, str | int | float | np.number | type)


def _get_steps(estimator: Any) -> list[Any]:
    if type(estimator) is not Pipeline:
        return [estimator]
    return [*(step for _, step in estimator.steps[:-1]), *_get_steps(estimator.steps[-1][1])]


def _copy_steps(estimator: Any) -> Any:
    model = copy.copy(estimator)
    if type(model) is Pipeline:
        model.steps = [(name, _copy_steps(step)) for name, step in model.steps]
    return model


def _compute_accuracy(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    return float(np.mean(y_pred == y_true))


def _sum_squared_errors(y_true: np.ndarray, y_pred: np.ndarray) -> float | None:
    # How scikit-learn mixes precisions depends on its version.
    if y_pred.dtype != np.float64:
        return None
    error = float(np.sum((y_true - y_pred) ** 2))
    return error if np.isfinite(error) else None


def _compute_neg_mse(y_true: np.ndarray, y_pred: np.ndarray) -> float | None:
    error = _sum_squared_errors(y_true, y_pred)
    return None if error is None else -error / len(y_true)


def _compute_r2(y_true: np.ndarray, y_pred: np.ndarray) -> float | None:
    error = _sum_squared_errors(y_true, y_pred)
    total_sum_of_squares = float(np.sum((y_true - y_true.astype(float).mean()) ** 2))
    return None if error is None or total_sum_of_squares == 0 else 1 - error / total_sum_of_squares
