import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor

from jaxmc import cv_scorer
from jaxmc.selection.backends import select_backend
from jaxmc.selection.cross_validation import CrossValidation
from tests.selection.device.reference import (
    BINARY_Y,
    MASKS,
    MULTICLASS_Y,
    WIDE,
    WIDE_Y,
    X,
    Y,
    assert_matches,
)
from tests.selection.estimators import score_nearest_centroid, with_scaler

# They depend on the target, so the weighted and the unweighted class frequencies differ.
WEIGHTS = np.random.default_rng(0).exponential(size=120) * (1 + 3 * BINARY_Y)
WEIGHTS[::5] = 0
TABLE = X * np.geomspace(0.3, 3, 12)[None] + 1
TABLE[WEIGHTS > 0, 0] = 2  # constant only on the weighted rows
BALANCED_LOGISTIC = LogisticRegression(class_weight="balanced", tol=1e-6, max_iter=500)


@pytest.mark.parametrize(
    ("model", "y", "scoring", "steps"),
    [
        (LinearRegression(), Y, None, [""]),
        (Ridge(30), Y, None, [""]),
        (with_scaler(Ridge(30)), Y, None, ["ridge__"]),
        (with_scaler(Ridge(30)), Y, None, ["standardscaler__"]),
        (with_scaler(Ridge(30)), Y, None, ["standardscaler__", "ridge__"]),
        (with_scaler(KNeighborsRegressor()), Y, None, ["standardscaler__"]),
        (RidgeClassifier(30, class_weight="balanced"), MULTICLASS_Y, None, [""]),
        (with_scaler(BALANCED_LOGISTIC), BINARY_Y, "neg_log_loss", ["logisticregression__"]),
        (BALANCED_LOGISTIC, MULTICLASS_Y, "neg_log_loss", [""]),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else str(value),
)
def test_weighted_fit_matches_sklearn(model, y, scoring, steps):
    params = {f"{step}sample_weight": WEIGHTS for step in steps}
    assert_matches(model, TABLE, y, backend="auto", scoring=scoring, params=params)


def test_scalar_weight_rescales_penalty():
    assert_matches(Ridge(30), TABLE, Y, params={"sample_weight": 0.1})


def test_weighted_fit_on_wide_table():
    masks = np.random.default_rng(0).random((2, 150)) < np.array([[0.05], [0.9]])
    assert_matches(Ridge(5), WIDE, WIDE_Y, masks, params={"sample_weight": WEIGHTS[:36]})


def test_routed_weights_reach_only_their_consumers():
    with sklearn.config_context(enable_metadata_routing=True):
        model = with_scaler(Ridge(30).set_fit_request(sample_weight="fit_weight"))
        model[0].set_fit_request(sample_weight=False)
        model[1].set_score_request(sample_weight=True)
        params = {"fit_weight": WEIGHTS, "sample_weight": WEIGHTS[::-1]}
        assert_matches(model, TABLE, Y, params=params)


@pytest.mark.parametrize(
    ("model", "y"), [(Ridge(30), Y), (RidgeClassifier(30), MULTICLASS_Y)], ids=["r2", "accuracy"]
)
def test_weighted_metric_matches_host(model, y):
    validation = CrossValidation(model, TABLE, y, 3, None, None, {"sample_weight": WEIGHTS})
    validation = validation.with_weighted_metric()
    folds, _ = select_backend(validation, "device")
    expected = [validation.score(mask) for mask in MASKS]
    np.testing.assert_allclose(folds.score(MASKS)[0], expected, 0, 1e-3)


def test_class_of_zero_weight_uses_host():
    params = {"sample_weight": MULTICLASS_Y != "low"}
    scorer = cv_scorer(RidgeClassifier(), X, MULTICLASS_Y, backend="auto", params=params)
    assert scorer.backend == "host" and "a class is missing" in scorer.reason


def test_backend_function_rejects_weights():
    with pytest.raises(ValueError, match="takes no sample weights"):
        cv_scorer(Ridge(), X, Y, backend=score_nearest_centroid, params={"sample_weight": WEIGHTS})
