import pickle

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from jaxmc.selection.cross_validation import CrossValidation
from tests.selection.estimators import assert_same_scores, make_regression, with_scaler

X, Y = make_regression()
MASK = np.arange(12) % 3 == 1


@pytest.mark.parametrize(
    ("estimator", "table", "y", "scoring"),
    [
        (with_scaler(LogisticRegression()), X, Y > 0, None),
        (with_scaler(RidgeClassifier()), X, np.where(Y > 0, "up", "down"), "accuracy"),
        (with_scaler(KNeighborsClassifier()), X, Y > 0, "neg_log_loss"),
        (with_scaler(KNeighborsClassifier()), X, Y > 0, None),
        (make_pipeline(with_scaler(PCA(2)), with_scaler(Ridge())), X, Y, None),
        (Ridge(), X, Y.round().astype(int), "r2"),
        (Ridge(), X, Y + 1e8, "neg_mean_squared_error"),
        (Ridge(), X, np.r_[np.ones(20), Y[20:]], None),  # y is constant in one fold
        (Ridge(), X, np.c_[Y, Y**2], None),
        (Ridge(), np.float32(X), Y, None),
        (Ridge(), X, np.float32(Y), None),
        (with_scaler(PCA(2)), X, None, None),
    ],
)
def test_fast_paths_match_cross_val_score(estimator, table, y, scoring):
    validation = CrossValidation(estimator, table, y, 3, scoring, None)
    assert validation.is_simple
    expected = cross_val_score(estimator, table[:, MASK], y, cv=3, scoring=scoring)
    assert_same_scores(validation, MASK, expected)
    assert_same_scores(pickle.loads(pickle.dumps(validation)), MASK, expected)


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeRegressor(max_features=1, random_state=np.random.RandomState(0)),
        make_pipeline("passthrough", FunctionTransformer(np.tanh), Ridge()),
        with_scaler(Ridge()).set_output(transform="pandas"),
        with_scaler(RidgeCV([1.0], cv=KFold(2))),
    ],
)
def test_estimators_with_mutable_parameters_are_cloned(estimator):
    validation = CrossValidation(estimator, X.round(), Y, 3, None, None)
    assert not validation.is_simple
    assert_same_scores(validation, MASK, cross_val_score(estimator, X.round()[:, MASK], Y, cv=3))


def test_warm_start_does_not_leak_between_folds():
    model = with_scaler(LogisticRegression(warm_start=True, tol=0.1))
    expected = cross_val_score(model, X[:, MASK], Y > 0, cv=3, scoring="neg_log_loss")
    assert_same_scores(CrossValidation(model, X, Y > 0, 3, "neg_log_loss", None), MASK, expected)
