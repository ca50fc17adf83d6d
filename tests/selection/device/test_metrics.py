"""The device's metrics against scikit-learn's scorers, on synthetic decision values with ties."""

import functools

import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import f1_score, get_scorer

from jaxmc.selection.cross_validation import compute_neg_brier_score
from jaxmc.selection.device import metrics
from jaxmc.selection.device.folds import compute_log_proba, pad_rows

ROW_COUNT = 21
CLASSIFICATION_METRICS = [
    *metrics.LABEL_METRICS,
    *metrics.PROBABILITY_METRICS,
    metrics.BRIER_SURROGATE,
]


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Reads its table as logits."""

    def decision_function(self, X):
        return np.diff(X)[:, 0] if X.shape[1] == 2 else X

    def predict_proba(self, X):
        return scipy.special.softmax(X, axis=1)

    def predict(self, X):
        return self.classes_[X.argmax(axis=1)]


class IdentityRegressor(RegressorMixin, BaseEstimator):
    def predict(self, X):
        return X


@functools.partial(jax.jit, static_argnums=0)
def compute_metrics(names, values, targets, row_weights):
    min_log_proba = np.log(np.finfo(float).eps)
    inputs = metrics.MetricInputs(
        values, compute_log_proba(values), targets, row_weights, min_log_proba
    )
    return [metrics.METRICS[name](inputs) for name in names]


def draw_weights(generator, is_weighted):
    """Return None, or weights of which the last four are zero."""
    weights = generator.exponential(size=ROW_COUNT) * (np.arange(ROW_COUNT) < ROW_COUNT - 4)
    return weights if is_weighted else None


def compute_on_device(names, values, targets, weights):
    weights = np.ones(ROW_COUNT) if weights is None else weights
    parts = (pad_rows(part, ROW_COUNT) for part in (values, targets, weights / weights.sum()))
    return compute_metrics(tuple(names), *parts)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**16))
def test_classification_metrics(class_count, is_weighted, seed):
    generator = np.random.default_rng(seed)
    y = np.r_[:class_count, generator.integers(class_count, size=ROW_COUNT - class_count)]
    weights = draw_weights(generator, is_weighted)
    logits = generator.normal(size=(6, class_count))[generator.integers(6, size=ROW_COUNT)]
    model = IdentityClassifier()
    model.classes_ = np.arange(class_count)
    binary_only = ("f1", "roc_auc") if class_count > 2 else ()
    names = [
        name
        for name in CLASSIFICATION_METRICS
        if "first_class" not in name and name not in binary_only
    ]
    scorers = [
        compute_neg_brier_score if n == metrics.BRIER_SURROGATE else get_scorer(n) for n in names
    ]
    values = np.diff(logits).T if class_count == 2 else logits.T
    actual = compute_on_device(names, values, model.classes_[:, None] == y[None], weights)
    np.testing.assert_allclose(
        actual, [scorer(model, logits, y, sample_weight=weights) for scorer in scorers], 0, 1e-5
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_macro_f1_counts_class_of_zero_weight():
    y = np.arange(ROW_COUNT) % 3
    targets, weights = np.eye(3)[y].T, (y < 2) * 1.0
    expected = f1_score(y, y, average="macro", sample_weight=weights)
    assert compute_on_device(["f1_macro"], targets, targets, weights) == [pytest.approx(expected)]


@pytest.mark.parametrize("is_weighted", [False, True])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**16))
def test_regression_metrics(is_weighted, seed):
    weights = draw_weights(np.random.default_rng(seed + 1), is_weighted)
    y, predicted = np.random.default_rng(seed).normal(3, size=(2, ROW_COUNT))
    expected = [
        get_scorer(name)(IdentityRegressor(), predicted, y, sample_weight=weights)
        for name in metrics.REGRESSION_METRICS
    ]
    actual = compute_on_device(metrics.REGRESSION_METRICS, predicted[None], y[None], weights)
    np.testing.assert_allclose(actual, expected, 0, 1e-5)
