"""Each per-column parameter, against a fit on the subset with the value rewritten explicitly."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from jaxmc.selection.cross_validation import CrossValidation
from tests.selection.estimators import with_scaler

X = np.random.default_rng(0).integers(6, size=(200, 5)).astype(float)
Y = X[:, 1] * X[:, 3] + 2 * X[:, 4] + 8 * (X[:, 3] % 2) + X[:, 0]
FRAME = pd.DataFrame(X, columns=list("abcde"))
MASK = np.array([False, True, False, True, True])

LIGHTGBM = LGBMRegressor(n_estimators=4, min_child_samples=5, min_data_per_group=5, verbose=-1)
LIGHTGBM.set_params(n_jobs=1)
XGBOOST = XGBRegressor(n_estimators=4, n_jobs=1)
SAMPLING_XGBOOST = clone(XGBOOST).set_params(colsample_bynode=0.4)
TREE = DecisionTreeRegressor(max_depth=2, random_state=0)
FOREST = RandomForestRegressor(2, max_depth=2, random_state=0)


def configure(model, **settings):
    return clone(model).set_params(**settings)


def get_subset(table):
    return table.loc[:, MASK] if isinstance(table, pd.DataFrame) else table[:, MASK]


def assert_same_predictions(model, params, reference, table):
    """Check the subset directly, and after `with_columns` has removed one column."""
    validation = CrossValidation(model, table, Y, 2, None, None, params)
    subset = get_subset(table)
    for fitted in (
        validation.fit_model(MASK),
        validation.with_columns(np.arange(5) > 0).fit_model(MASK[1:]),
    ):
        np.testing.assert_array_equal(fitted.predict(subset), reference.predict(subset))


@pytest.mark.parametrize(
    ("model", "table", "name", "value", "expected"),
    [
        (TREE, X, "categorical_features", (0, 3), [1]),
        (TREE, X, "categorical_features", [0], None),
        (FOREST, FRAME, "categorical_features", ["a", "d"], ["d"]),
        (FOREST, X, "categorical_features", np.arange(5) == 3, [1]),
        (FOREST, X, "monotonic_cst", [1, -1, 0, 0, 0], [-1, 0, 0]),
        (MultinomialNB(), X, "alpha", np.arange(1.0, 6) ** 3, [8, 64, 125]),
        (KMeans(2, n_init=1), X, "init", X[:2], X[:2, MASK]),
        (KNeighborsRegressor(), X, "metric_params", {"w": np.arange(5)}, {"w": np.r_[1, 3, 4]}),
        (
            GaussianProcessRegressor(alpha=1, optimizer=None),
            X,
            "kernel",
            2 * RBF([1, 2, 3, 4, 5]),
            2 * RBF([2, 4, 5]),
        ),
        (LIGHTGBM, X, "categorical_feature", [0, 3], [1]),
        (LIGHTGBM, X, "cat_column", "0,3", [1]),
        (LIGHTGBM, X, "cat_feature", 3, [1]),
        (LIGHTGBM, X, "categorical_column", (0,), None),
        (LIGHTGBM, FRAME.astype({"d": "category"}), "categorical_feature", ["d"], None),
        (LIGHTGBM, X, "monotone_constraints", [1, -1, 0, 0, 0], [-1, 0, 0]),
        (LIGHTGBM, X, "mc", "1,0,0,-1,0", [0, -1, 0]),
        (LIGHTGBM, X, "interaction_constraints", [[0, 1, 4], [2], [3]], [[0, 2], [1]]),
        (LIGHTGBM, X, "interaction_constraints", "[0,1],[4]", [[0], [2]]),
        (LIGHTGBM, X, "feature_contri", np.array([1, 0.1, 1, 1, 1]), [0.1, 1, 1]),
        (LIGHTGBM, X, "max_bin_by_feature", (9, 2, 9, 3, 9), [2, 3, 9]),
        (LIGHTGBM, X, "cegb_penalty_feature_lazy", [0, 0, 0, 99, 0], [0, 99, 0]),
        (LIGHTGBM, X, "cegb_penalty_feature_coupled", [0, 1e6, 0, 0, 0], [1e6, 0, 0]),
        (XGBOOST, X, "monotone_constraints", (1, -1, 0, 0, 1), (-1, 0, 1)),
        (XGBOOST, X, "monotone_constraints", "(1, -1)", (-1, 0, 0)),
        (XGBOOST, FRAME, "monotone_constraints", {"a": 1, "d": -1}, {"d": -1}),
        (XGBOOST, pd.DataFrame(X), "monotone_constraints", {"0": 1, "3": -1}, (0, -1, 0)),
        (XGBOOST, X, "interaction_constraints", "[[0, 1, 4], [2, 3]]", "[[0, 2], [1]]"),
        (XGBOOST, X, "interaction_constraints", "[[0, 2]]", "[[0], [1], [2]]"),
        (XGBOOST, FRAME, "interaction_constraints", [["a", "b", "e"]], [["b", "e"]]),
        (XGBOOST, FRAME, "interaction_constraints", [["a", "c"]], "[[0], [1], [2]]"),
        (XGBOOST, X, "feature_types", list("cqqcq"), list("qcq")),
        (SAMPLING_XGBOOST, X, "feature_weights", [9, 1, 9, 1, 50], [1, 1, 50]),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.filterwarnings(
    "ignore:categorical_feature", "ignore:X does not have valid", "ignore:The least populated"
)
def test_constructor_parameter_follows_subset(model, table, name, value, expected):
    reference = configure(model, **{name: expected}).fit(get_subset(table), Y)
    assert_same_predictions(configure(model, **{name: value}), None, reference, table)


def test_tuple_parameter_follows_subset_without_checks():
    validation = CrossValidation(configure(TREE, categorical_features=(3,)), X, Y, 2, None, None)
    assert validation.score(MASK, skip_checks=True) == validation.score(MASK)


def test_lightgbm_uses_no_column_outside_interaction_constraints():
    model = configure(LIGHTGBM, interaction_constraints=[[0, 2]], fc=[1] * 5)
    fitted = CrossValidation(model, X, Y, 2, None, None).fit_model(MASK)
    np.testing.assert_allclose(fitted.predict(X[:, MASK]), Y.mean())


@pytest.mark.parametrize(
    ("model", "table", "params", "expected"),
    [
        (LIGHTGBM, X, {"categorical_feature": [0, 3]}, {"categorical_feature": [1]}),
        (LIGHTGBM, X, {"categorical_feature": [0]}, {}),
        (LIGHTGBM, FRAME, {"categorical_feature": ["a", "d", 4]}, {"categorical_feature": [1, 2]}),
        (
            LIGHTGBM,
            X,
            {"feature_name": list("vwxyz"), "categorical_feature": ["v", "y"]},
            {"feature_name": list("wyz"), "categorical_feature": [1]},
        ),
        (
            SAMPLING_XGBOOST,
            X,
            {"feature_weights": [9, 1, 9, 1, 50]},
            {"feature_weights": [1, 1, 50]},
        ),
        (SGDRegressor(random_state=0), X, {"coef_init": np.arange(5.0)}, {"coef_init": [1, 3, 4]}),
    ],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.filterwarnings("ignore:.*feature_weights.*deprecated", "ignore:X does not have valid")
def test_fit_parameter_follows_subset(model, table, params, expected, in_pipeline):
    reference = clone(model).fit(get_subset(table), Y, **expected)
    if in_pipeline:
        model = make_pipeline("passthrough", model)
        params = {f"{model.steps[-1][0]}__{name}": value for name, value in params.items()}
    assert_same_predictions(model, params, reference, table)


def test_per_column_parameter_of_square_table_is_not_indexed_by_row():
    params = {"feature_name": list("vwxyz"), "sample_weight": np.arange(1.0, 6)}
    validation = CrossValidation(LIGHTGBM, X[:5], Y[:5], 2, None, None, params)
    assert validation.fit_model(MASK, np.arange(4)).feature_name_ == list("wyz")
    subsample = validation.with_rows(np.arange(1, 5))
    assert subsample.params["feature_name"] == list("vwxyz")
    assert subsample.sample_weight.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (configure(LIGHTGBM, forced_splits="splits.json"), None, "forced_splits depends on all"),
        (configure(LIGHTGBM, forcedbins_filename="bins.json"), None, "forcedbins_filename"),
        (LIGHTGBM, {"init_model": "model.txt"}, "init_model depends on all"),
        (XGBOOST, {"xgb_model": "model.json"}, "xgb_model depends on all"),
        (configure(LIGHTGBM, mc=[1, 0]), None, "mc has 2 entries for 5 columns"),
        (configure(XGBOOST, monotone_constraints=(1,) * 6), None, "6 entries for 5 columns"),
        (XGBOOST, {"feature_weights": [1, 2]}, "2 entries for 5 columns"),
        (LIGHTGBM, {"categorical_feature": [5]}, "among 5 columns"),
        (LIGHTGBM, {"categorical_feature": ["z"]}, "'z', which is not a column"),
        (configure(LIGHTGBM, cat_feature=["a"]), None, "constructor takes only indices"),
        (
            make_pipeline(PCA(), LIGHTGBM),
            {"lgbmregressor__categorical_feature": [0]},
            "because of PCA",
        ),
        (make_pipeline(PCA(), configure(XGBOOST, monotone_constraints="(1)")), None, "of PCA"),
        (GridSearchCV(with_scaler(LIGHTGBM), {"lgbmregressor__mc": ["1,0,0,0,0"]}), None, "once"),
    ],
)
def test_unmappable_parameter_raises_before_scoring(model, params, message):
    with pytest.raises(ValueError, match=message):
        CrossValidation(model, FRAME, Y, 2, None, None, params)


def test_search_over_scalar_value_of_per_column_parameter_is_accepted():
    search = GridSearchCV(MultinomialNB(), {"alpha": [1, 9]}, cv=2)
    labels = np.median(Y) < Y
    fitted = CrossValidation(search, X, labels, 2, None, None).fit_model(MASK)
    assert fitted.best_score_ == clone(search).fit(X[:, MASK], labels).best_score_
