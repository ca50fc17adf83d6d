"""Decides between the device and the host, from the estimator's parameters and a few trial fits."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier

from jaxmc._pytree import replace_fields
from jaxmc._validation import is_pandas
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.device import dispatch, metrics
from jaxmc.selection.device.batching import ModelFolds
from jaxmc.selection.device.custom import CustomFolds, FoldScorer, build_custom_folds
from jaxmc.selection.device.folds import SampleWeights, UnsupportedError
from jaxmc.selection.metadata import Params
from jaxmc.selection.tables import take_columns, take_rows, to_dense

Backend = str | FoldScorer
DeviceFolds = ModelFolds | CustomFolds
_LEAST_SQUARES_MODELS = (LinearRegression, Ridge, RidgeClassifier)


@dataclasses.dataclass(frozen=True)
class ExactnessConfig:
    """How inexact scikit-learn may be in a trial fit, before `backend="auto"` uses the host."""

    max_convergence_error: float = 1e-3  # the documented tolerance of continuous metrics
    max_solver_error: float = 1e-4  # a tenth of that, since only three subsets are tried
    max_distance_error: float = 1e-3  # k-NN's rounding over a column's variance; heuristic


CONFIG = ExactnessConfig()


def check_backend(backend: Backend) -> None:
    """Raise unless `backend` is a known name or a function."""
    if not (callable(backend) or backend in ("host", "device", "auto")):
        raise ValueError(
            "backend must be 'host', 'device', 'auto' or a JAX function of "
            f"(mask, X_train, y_train, X_test, y_test); got {backend!r}."
        )


def select_backend(validation: CrossValidation, backend: Backend) -> tuple[DeviceFolds | None, str]:
    """Return the folds on the device and "", or None and the reason to use the host."""
    check_backend(backend)
    if backend == "host":
        return None, "backend='host' was asked for"
    try:
        if callable(backend):
            return build_device_folds(validation, backend), ""
        dispatch.get_model_builder(dispatch.split_pipeline(validation.estimator)[1])
        _check_host_succeeds(validation)
        folds = build_model_folds(validation)
        if backend == "auto":
            _check_host_is_exact(validation, folds.metric)
        return folds, ""
    except UnsupportedError as reason:
        if backend == "auto":
            return None, str(reason)
        raise ValueError(f"The device cannot score this: {reason}. Use backend='auto'.") from None


def build_device_folds(validation: CrossValidation, backend: Backend) -> DeviceFolds:
    """Copy the folds to the device with no trial fits, or raise `UnsupportedError`."""
    if not callable(backend):
        return build_model_folds(validation)
    if validation.fit_params or validation.score_params:
        raise UnsupportedError("a backend function takes no sample weights or other metadata")
    X, y = _to_arrays(validation)
    if is_classifier(validation.estimator):
        y = np.unique(y, return_inverse=True)[1]
    return build_custom_folds(backend, X, y, validation.folds)


def score_in_batches(
    folds: DeviceFolds, masks: np.ndarray, batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `folds.score(masks)` in padded batches, so that every length shares one program."""
    count, feature_count = masks.shape
    padding = np.zeros((-count % batch_size if count else batch_size, feature_count), bool)
    batches = np.concatenate([masks, padding]).reshape(-1, batch_size, feature_count)
    scores, is_unreliable = zip(*map(folds.score, batches), strict=True)
    return np.concatenate(scores)[:count], np.concatenate(is_unreliable)[:count]


def build_model_folds(validation: CrossValidation, padding: int = 0) -> ModelFolds:
    """Build the estimator's JAX model, with `padding` columns of zeros after the table's."""
    scoring = metrics.BRIER_SURROGATE if validation.has_brier_surrogate else validation.scoring
    scaler, final = dispatch.split_pipeline(validation.estimator)
    dispatch.get_model_builder(final)  # raises for an unsupported model
    consumer_params = (
        {} if scaler is None else validation.get_step_params(scaler),
        validation.get_step_params(final),
        validation.score_params,
    )
    row_count = validation.X.shape[0]
    weights = SampleWeights(*(_get_weights(params, row_count) for params in consumer_params))
    dispatch.check_cell_count(validation.X.shape, validation.folds)
    X, y = _to_arrays(validation)
    X = np.pad(X, ((0, 0), (0, padding))) if padding else X
    return dispatch.build_model_folds(
        validation.estimator, X, y, validation.folds, scoring, weights
    )


def _get_weights(params: Params, row_count: int) -> np.ndarray | None:
    """Return the `[rows]` sample weights in `params`, or raise if it holds other metadata."""
    if others := sorted(params.keys() - {"sample_weight"}):
        raise UnsupportedError(f"it takes no metadata but sample_weight; got {others}")
    if params.get("sample_weight") is None:
        return None
    weights = np.asarray(params["sample_weight"], float)
    if weights.shape not in ((), (row_count,)) or not np.all((weights >= 0) & (weights < np.inf)):
        raise UnsupportedError("sample_weight must be one finite, non-negative number per row")
    return np.broadcast_to(weights, row_count)


def _to_arrays(validation: CrossValidation) -> tuple[np.ndarray, np.ndarray]:
    """Return the table and the target as dense arrays, or raise `UnsupportedError`."""
    table, classify = validation.X, is_classifier(validation.estimator)
    if scipy.sparse.issparse(table):
        dispatch.check_cell_count(table.shape, [])
    dtypes = table.dtypes if is_pandas(table) else [table.dtype]
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        raise UnsupportedError("X has columns that are not numbers")
    if np.ndim(validation.y) != 1:
        raise UnsupportedError("y must be one column")
    X = np.asarray(to_dense(table))
    if X.dtype == object:  # pandas' nullable dtypes, or boolean and numeric columns together
        X = table.to_numpy(float, na_value=np.nan)
    if not np.isfinite(X).all():
        raise UnsupportedError("X holds NaN or infinity")
    y = np.asarray(validation.y, None if classify else float)
    if not (classify or np.ptp(y) == 0 or 1e-12 < np.ptp(y) < 1e12):
        raise UnsupportedError("the squares of y would not fit in float32")
    return X, y


def _check_host_succeeds(validation: CrossValidation) -> None:
    """Raise if scikit-learn rejects the parameters, the labels or the metric."""
    trial = validation.with_folds(validation.folds[:1])
    indices = np.arange(validation.X.shape[1])
    with warnings.catch_warnings(action="ignore"):
        # A fit on a few columns is fast, but may fail only because of those columns.
        failure = trial.try_evaluate(indices < 16)[1] and trial.try_evaluate(indices >= 0)[1]
    if failure:
        raise UnsupportedError(f"scikit-learn itself fails, with {failure}")


def _check_host_is_exact(validation: CrossValidation, metric: str) -> None:
    """Raise if scikit-learn's scores differ from the exact ones, which the device computes."""
    scaler, final = dispatch.split_pipeline(validation.estimator)
    generator, column_count = np.random.default_rng(0), validation.X.shape[1]
    is_low_precision = any(
        np.asarray(to_dense(array[:1])).dtype.name in ("float16", "float32")
        for array in (validation.X, validation.y)
    )
    # On a sparse table, least squares and ridge use iterative solvers that stop at `tol`.
    is_iterative = scipy.sparse.issparse(validation.X) and type(final) in _LEAST_SQUARES_MODELS
    for size in sorted({column_count, -(-column_count // 2), round(column_count**0.5)}):
        mask = generator.permutation(column_count) < size
        if type(final) is LogisticRegression:
            _check_convergence(validation, mask, metric)
        if (is_low_precision or is_iterative) and not _matches_dense(validation, mask, metric):
            raise UnsupportedError(
                "scikit-learn's sparse solver stops at tol, short of its optimum"
                if is_iterative
                else "scikit-learn loses precision on this table in float32"
            )
    if hasattr(final, "n_neighbors") and not (scaler is not None and scaler.with_mean):
        X = np.asarray(to_dense(validation.X), float)
        ranges = np.ptp(X, axis=0)
        rounding = np.finfo(float).eps * np.sum(X[0] ** 2)
        if np.any((ranges > 0) & (rounding > CONFIG.max_distance_error * ranges**2 / len(X))):
            raise UnsupportedError("scikit-learn's distances lose precision so far from zero")


def _matches_dense(validation: CrossValidation, mask: np.ndarray, metric: str) -> bool:
    """Return whether scikit-learn gives the same score on a dense float64 copy of the table."""
    y = validation.y if is_classifier(validation.estimator) else np.asarray(validation.y, float)
    in_float64 = validation.with_table(np.asarray(to_dense(validation.X), float), y)
    with warnings.catch_warnings(action="ignore"):
        actual, exact = (v.try_evaluate(mask)[0].score for v in (validation, in_float64))
    tolerance = CONFIG.max_solver_error
    if metric in metrics.LABEL_METRICS:
        tolerance = dispatch.get_row_tolerance(metric, len(y)) / 2
    return bool(np.isclose(actual, exact, rtol=1e-5, atol=tolerance))


def _check_convergence(validation: CrossValidation, mask: np.ndarray, metric: str) -> None:
    train, test = validation.folds[0]
    X = take_columns(validation.X, mask)
    exact = clone(validation.estimator)
    _get_final_step(exact).set_params(solver="newton-cg", tol=1e-7, max_iter=100)
    with warnings.catch_warnings(action="ignore"):
        actual = validation.fit_model(mask, train)
        if _get_final_step(actual).n_iter_.max() >= _get_final_step(actual).max_iter:
            raise UnsupportedError("LogisticRegression stops at max_iter, short of its optimum")
        models = actual, replace_fields(validation, estimator=exact).fit_model(mask, train)
    if metric in metrics.LABEL_METRICS:
        probabilities = [model.predict_proba(take_rows(X, test)) for model in models]
        error = np.abs(probabilities[0] - probabilities[1]).max(axis=1).mean()
        tolerance = dispatch.get_row_tolerance(metric, validation.X.shape[0])
    else:
        error = np.ptp([validation.score_model(model, mask, test) for model in models])
        tolerance = CONFIG.max_convergence_error
    if error > tolerance:
        raise UnsupportedError("LogisticRegression's tol stops it short of its optimum")


def _get_final_step(estimator: Any) -> Any:
    return dispatch.split_pipeline(estimator)[1]
