import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxmc.selection.cross_validation import CrossValidation
from tests.selection.estimators import assert_same_scores, make_regression, with_scaler

X, Y = make_regression()
MASK = np.arange(12) % 3 == 1
WEIGHTS = np.random.default_rng(2).exponential(size=60)
GROUPS = np.arange(60) % 5


@pytest.mark.parametrize(
    ("estimator", "params"),
    [
        (Ridge(), {"sample_weight": WEIGHTS.tolist()}),
        (Ridge(), {"sample_weight": 2.0}),
        (with_scaler(Ridge()), {"ridge__sample_weight": pd.Series(WEIGHTS, np.arange(60)[::-1])}),
    ],
)
def test_params_go_to_fit_without_routing(estimator, params):
    validation = CrossValidation(estimator, X, Y, GroupKFold(3), None, GROUPS, params)
    cv_params = {"cv": GroupKFold(3), "groups": GROUPS, "params": params}
    assert_same_scores(validation, MASK, cross_val_score(estimator, X[:, MASK], Y, **cv_params))
    assert (validation.fit_params.keys(), validation.score_params) == (params.keys(), {})


def test_unprefixed_pipeline_weight_error_gives_prefix():
    with pytest.raises(ValueError, match="Write 'pipeline__ridge__sample_weight'"):
        CrossValidation(
            with_scaler(with_scaler(Ridge())), X, Y, 3, None, None, {"sample_weight": WEIGHTS}
        )


@pytest.mark.parametrize("by_argument", [False, True])
@pytest.mark.parametrize("has_custom_metric", [False, True])
def test_routing_passes_requested_params(by_argument, has_custom_metric):
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        if has_custom_metric:  # scikit-learn 1.7 cannot route weights to a Pipeline's own score
            model = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        metric = make_scorer(mean_absolute_error).set_score_request(sample_weight="metric_weight")
        cv_params = {"cv": GroupKFold(3), "scoring": metric if has_custom_metric else None}
        params = {"sample_weight": WEIGHTS} | (
            {"metric_weight": WEIGHTS[::-1]} if has_custom_metric else {}
        )
        grouped = params | {"groups": GROUPS}
        expected = cross_val_score(model, X[:, MASK], Y, params=grouped, **cv_params)
        groups, routed_params = (GROUPS, params) if by_argument else (None, grouped)
        validation = CrossValidation(model, X, Y, groups=groups, params=routed_params, **cv_params)
    assert_same_scores(validation, MASK, expected)  # routing stays on, as on a callback's thread


def test_routing_rejects_unrequested_params_except_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(TypeError, match="metric_weight"):
            CrossValidation(Ridge(), X, Y, 3, None, None, {"metric_weight": WEIGHTS})
        with pytest.raises(ValueError, match="both as an argument and in params"):
            CrossValidation(Ridge(), X, Y, GroupKFold(3), None, GROUPS, {"groups": GROUPS[::-1]})
        validation = CrossValidation(Ridge(), X, Y, 3, None, GROUPS)
    assert_same_scores(validation, MASK, cross_val_score(Ridge(), X[:, MASK], Y, cv=3))


def test_validation_set_is_indexed_by_column_only():
    class ShapeRecorder(Ridge):
        def fit(self, X, y, X_val, y_val):
            self.shapes_ = X_val.shape, y_val.shape
            return self

    validation = CrossValidation(ShapeRecorder(), X, Y, 3, None, None, {"X_val": X, "y_val": Y})
    assert validation.fit_model(MASK, np.arange(9)).shapes_ == ((60, 4), (60,))
