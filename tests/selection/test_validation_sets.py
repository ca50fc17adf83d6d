"""Validation sets have as many rows as the table here, and must keep them all."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, VotingRegressor
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from jaxmc.selection.cross_validation import CrossValidation
from tests.selection.estimators import make_regression

X, Y = make_regression()
X_VAL, Y_VAL = make_regression(seed=1)
WEIGHTS = np.random.default_rng(2).exponential(size=60)
MASK, ROWS = np.arange(12) % 3 == 1, np.arange(40)
LIGHTGBM = LGBMRegressor(n_estimators=3, min_child_samples=5, verbose=-1, n_jobs=1)
XGBOOST = XGBRegressor(n_estimators=3, n_jobs=1)
BOOSTER = HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=5, early_stopping=True)


def fit_subset(model, params, table=X):
    return CrossValidation(model, table, Y, 2, None, None, params).fit_model(MASK, ROWS)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("model", "build_params"),
    [
        (
            XGBOOST,
            lambda X: {"eval_set": [(X, Y_VAL)] * 2, "sample_weight_eval_set": [WEIGHTS] * 2},
        ),
        (LIGHTGBM, lambda X: {"eval_set": (X, Y_VAL), "eval_sample_weight": [WEIGHTS]}),
        (LIGHTGBM, lambda X: {"eval_X": X, "eval_y": Y_VAL}),
        (LIGHTGBM, lambda X: {"eval_X": (X, X), "eval_y": (Y_VAL, -Y_VAL)}),
    ],
)
@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_validation_set_follows_subset(model, build_params, convert):
    fitted = fit_subset(model, build_params(convert(X_VAL)), convert(X))
    params = build_params(convert(X_VAL[:, MASK]))
    expected = clone(model).fit(convert(X[ROWS][:, MASK]), Y[ROWS], **params)
    assert fitted.evals_result_ == expected.evals_result_


def test_untransformed_validation_set_has_columns_of_its_step():
    reorder = make_column_transformer(("passthrough", [7, 0, 1]))
    model = TransformedTargetRegressor(make_pipeline(reorder, XGBOOST))
    fitted = fit_subset(model, {"xgbregressor__eval_set": [(X_VAL[:, [7, 0, 1]], Y_VAL)]})
    eval_set = [(X_VAL[:, [7, 1]], Y_VAL)]
    expected = clone(XGBOOST).fit(X[ROWS][:, [7, 1]], Y[ROWS], eval_set=eval_set)
    assert fitted.regressor_[-1].evals_result_ == expected.evals_result_


def test_transformed_validation_set_has_columns_of_pipeline_under_aliases():
    params = {"table": X_VAL, "target": Y_VAL, "weights": WEIGHTS}
    with sklearn.config_context(enable_metadata_routing=True):
        aliases = {"X_val": "table", "y_val": "target", "sample_weight_val": "weights"}
        booster = clone(BOOSTER).set_fit_request(**aliases)
        for model in (make_pipeline(PCA(2), booster, transform_input=["X_val"]), booster):
            validation = CrossValidation(model, X, Y, 2, None, None, params)
            fitted = validation.fit_model(MASK, ROWS)
            expected = make_pipeline(clone(model), transform_input=None).fit(
                X[ROWS][:, MASK], Y[ROWS], **params | {"table": X_VAL[:, MASK]}
            )[0]
            if model is not booster:
                fitted, expected = fitted[-1], expected[-1]
            np.testing.assert_allclose(fitted.validation_score_, expected.validation_score_)
            assert len(validation.take_params(params, ROWS)["target"]) == 60


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (XGBOOST, {"eval_set": [(X_VAL[:, :3], Y_VAL)]}, "eval_set has 3 columns"),
        (XGBOOST, {"eval_set": [X_VAL]}, r"list of \(X, y\) pairs"),
        (make_pipeline(PCA(2), XGBOOST), {"xgbregressor__eval_set": [(X_VAL[:, :2], Y)]}, "PCA"),
        (BaggingRegressor(XGBOOST), {"eval_set": [(X_VAL, Y_VAL)]}, "BaggingRegressor"),
    ],
)
def test_unmappable_validation_set_raises_before_scoring(model, params, message):
    with pytest.raises(ValueError, match=message):
        CrossValidation(model, X, Y, 2, None, None, params)


def test_validation_set_shared_by_steps_with_different_columns_raises():
    with sklearn.config_context(enable_metadata_routing=True):
        booster = clone(XGBOOST).set_fit_request(eval_set=True)
        reverse = make_column_transformer(("passthrough", slice(None, None, -1)))
        model = VotingRegressor([("plain", booster), ("reversed", make_pipeline(reverse, booster))])
        with pytest.raises(ValueError, match="steps that receive different columns"):
            CrossValidation(model, X, Y, 2, None, None, {"eval_set": [(X_VAL, Y_VAL)]})
