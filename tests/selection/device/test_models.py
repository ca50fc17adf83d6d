import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from jaxmc import cv_scorer
from tests.selection.device.reference import BINARY_Y, MASKS, MULTICLASS_Y, X, Y, assert_matches
from tests.selection.estimators import make_regression, with_scaler


@pytest.mark.parametrize(
    ("model", "y", "scoring"),
    [
        (LinearRegression(), Y, None),
        (Ridge(30), Y, None),
        (with_scaler(Ridge(30)), Y, None),
        (RidgeClassifier(30, class_weight="balanced"), MULTICLASS_Y, None),
        (LDA(), BINARY_Y, "neg_log_loss"),
        (LDA(), MULTICLASS_Y, "neg_log_loss"),
        (with_scaler(LogisticRegression(class_weight={False: 3})), BINARY_Y, "neg_log_loss"),
        (LogisticRegression(tol=1e-6, max_iter=500), MULTICLASS_Y, "neg_log_loss"),
        (with_scaler(KNeighborsClassifier(4)), MULTICLASS_Y, None),
        (KNeighborsRegressor(), Y, None),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else str(value),
)
def test_model_matches_sklearn(model, y, scoring):
    assert_matches(model, X * np.geomspace(0.3, 3, 12)[None] + 1, y, scoring=scoring)


@settings(max_examples=6)
@given(st.integers(0, 2**16), st.sampled_from(range(4)))
def test_constant_duplicate_collinear_and_offset_columns(seed, case):
    model, y, scoring = [
        (with_scaler(LinearRegression()), Y, None),
        (Ridge(), Y, None),
        (with_scaler(LogisticRegression(tol=1e-6)), BINARY_Y, "neg_log_loss"),
        (with_scaler(KNeighborsClassifier(4)), MULTICLASS_Y, None),
    ][case]
    generator = np.random.default_rng(seed)
    table = X.copy()
    constant, duplicate, total, huge = generator.permutation([0, 2, 3, 5, 6, 8])[:4]
    table[:, constant], table[:, duplicate], table[:, total] = 0.1, X[:, 1], X[:, 4] - 2 * X[:, 7]
    table[:, huge] += 1e8
    masks = (generator.random((3, 12)) < 0.7) | (np.arange(12) == 1)
    assert_matches(model, table, y, masks, backend="auto", scoring=scoring)


def test_neighbors_across_tiles_and_blocks():
    table, y = make_regression(rows=1650)
    assert_matches(KNeighborsRegressor(), table, y, MASKS[:2])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RidgeClassifier(), Y > 2),
        (RidgeClassifier(), BINARY_Y + 1),  # the positive label sorts first
        (LDA(), np.digitize(Y, [-1.2, 1.2])),
        (LogisticRegression(tol=1e-6), np.digitize(Y, [-1.2, 1.2])),
        (KNeighborsClassifier(4), BINARY_Y + 1),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else str(value),
)
def test_average_precision_matches_sklearn(model, y):
    assert_matches(model, X, y, backend="auto", scoring="average_precision")


@pytest.mark.parametrize("backend", ["auto", "device", "host"])
def test_lda_with_more_components_than_columns_scores_minus_infinity(backend):
    scorer = cv_scorer(LDA(n_components=2), X, MULTICLASS_Y, backend=backend)
    scores = scorer(np.tri(3, 12, dtype=bool))
    assert scores[0] == -np.inf and np.isfinite(scores[1:]).all()
