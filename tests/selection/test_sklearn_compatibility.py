"""The selector with scikit-learn's tools, and on sparse, text and incomplete tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxmc import NRPASelector, nested_estimate
from tests.selection.estimators import make_regression

X, Y = make_regression()
FRAME = pd.DataFrame(X, columns=list("abcdefghijkl"), index=np.arange(60)[::-1])
pytestmark = pytest.mark.usefixtures("small_forests")


def make_selector(estimator, **params):
    budget = {"iterations": 2, "playouts": 4, "rounds": 1, "backend": "host"}
    return NRPASelector(estimator, **budget | params)


@pytest.mark.filterwarnings("ignore")
def test_check_estimator_on_host():
    # With no rounds, as each width of table would compile the search again.
    results = check_estimator(make_selector(Ridge(), cv=2, rounds=0))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.filterwarnings("ignore")
def test_check_estimator_with_default_search():
    results = check_estimator(NRPASelector(Ridge()))
    assert sum(result["status"] == "passed" for result in results) > 40


def test_sparse_grid_search_and_pickle():
    table = scipy.sparse.csr_array(X)
    model = make_pipeline(make_selector(Ridge(), cv=2), Ridge())
    search = GridSearchCV(model, {"nrpaselector__max_features": [1, 4]}, cv=2).fit(table, Y)
    assert search.best_params_ == {"nrpaselector__max_features": 4}
    assert pickle.loads(pickle.dumps(search)).score(table, Y) > 0.9
    assert scipy.sparse.issparse(search.best_estimator_[0].transform(table))


def test_set_output_names_array_columns():
    fitted = make_selector(Ridge()).set_output(transform="pandas").fit(X, Y)
    assert list(fitted.transform(X)) == [f"x{i}" for i in fitted.get_support(indices=True)]


def test_mixed_dataframe_keeps_names_and_dtypes():
    frame = FRAME.assign(
        b=np.array(["low", "middle", "high"])[np.digitize(X[:, 1], [-0.5, 0.5])],
        c=pd.Categorical(["p", "q", None] * 20),
        e=FRAME["e"].astype("Float32").mask(np.arange(60) % 9 == 0),
    )
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, ["b", "c"]), remainder=SimpleImputer())
    fitted = make_selector(make_pipeline(steps, Ridge()), keep=["c"]).fit(frame, Y)
    names = fitted.get_feature_names_out()
    assert {"b", "c", "e", "h"} <= set(names) and fitted.n_failures_ == 0
    pd.testing.assert_frame_equal(fitted.transform(frame), frame[names])
    assert fitted.estimator_.score(frame[names], Y) > 0.7
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(frame.iloc[:, ::-1])


def test_transform_accepts_nan_if_pipeline_imputes():
    fitted = make_selector(make_pipeline(StandardScaler(), SimpleImputer(), Ridge())).fit(X, Y)
    assert np.isnan(fitted.transform(np.full((1, 12), np.nan))).all()


def test_error_names_nan_and_text_columns():
    with pytest.raises(ValueError, match=r"columns \['k'\].*encoder"):
        NRPASelector(Ridge()).fit(FRAME.assign(k="word"), Y)
    with pytest.raises(ValueError, match=r"columns \['d'\]"):
        NRPASelector(Ridge()).fit(FRAME.assign(d=np.r_[np.nan, X[1:, 3]]), Y)


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("estimator", [GaussianNB(), RidgeClassifier()])
def test_class_with_two_rows(estimator):
    labels = np.where(np.arange(60) < 2, "rare", np.where(Y > 0, "up", "down"))
    fitted = make_selector(estimator).fit(X, labels)
    assert (
        fitted.best_score_ == cross_val_score(estimator, fitted.transform(X), labels, cv=3).mean()
    )
    assert fitted.support_[1]


def test_fold_generator_weights_and_loss_match_sklearn():
    weights, scoring = np.linspace(0, 2, 60), "neg_mean_absolute_error"
    fitted = make_selector(Ridge(), cv=KFold(4).split(X), scoring=scoring)
    fitted.fit(X, Y, sample_weight=weights)
    grid = GridSearchCV(Ridge(), {}, cv=4, scoring=scoring)  # which also weights the metric
    expected = grid.fit(fitted.transform(X), Y, sample_weight=weights).best_score_
    assert fitted.best_score_ == pytest.approx(expected)
    assert fitted.support_[[1, 4, 7]].all()


def test_metadata_is_routed_through_pipeline():
    params = {"sample_weight": np.linspace(0.1, 2, 60), "groups": np.arange(60) % 6}
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True)
        scoring = make_scorer(r2_score).set_score_request(sample_weight=True)
        cv_params = {"cv": GroupKFold(3), "scoring": scoring}
        fitted = make_pipeline(make_selector(ridge, **cv_params), ridge).fit(X, Y, **params)[0]
        expected = cross_val_score(ridge, fitted.transform(X), Y, params=params, **cv_params)
        estimate = nested_estimate(fitted, X, Y, **params)
    assert fitted.best_score_ == expected.mean()
    assert estimate.scores.shape == (3, 1) and estimate.score > 0.8


def test_pickle_keeps_folds_of_generator():
    fitted = make_selector(Ridge(), cv=KFold(4).split(X)).fit(X, Y)
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(restored.predict(X), fitted.predict(X))
    assert restored.fit(X, Y).best_score_ == fitted.best_score_


def test_routed_weights_reach_score():
    weights = np.linspace(0.1, 2, 60)
    with sklearn.config_context(enable_metadata_routing=True):
        selector = make_selector(Ridge().set_score_request(sample_weight=False), rounds=0)
        pipeline = make_pipeline(selector.set_score_request(sample_weight=True)).fit(X, Y)
        actual = pipeline.score(X, Y, sample_weight=weights)
    assert actual == pytest.approx(r2_score(Y, pipeline.predict(X), sample_weight=weights))
