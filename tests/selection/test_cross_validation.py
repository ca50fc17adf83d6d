import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)

from jaxmc.selection.cross_validation import CrossValidation
from tests.selection.estimators import assert_same_scores, make_regression, with_scaler

X, Y = make_regression()
MASK = np.arange(12) % 3 == 1
WEIGHTS = np.random.default_rng(2).exponential(size=60)


def test_group_time_and_explicit_folds_are_not_exchangeable():
    X, y = make_regression(rows=90)

    def make_validation(cv, groups=None):
        return CrossValidation(Ridge(), X, y, cv, None, groups)

    assert not make_validation(GroupKFold(3), np.arange(90) % 9).has_exchangeable_rows
    assert not make_validation(TimeSeriesSplit()).has_exchangeable_rows
    assert not make_validation([(y > 0, y <= 0)]).has_exchangeable_rows
    assert make_validation(ShuffleSplit(2, random_state=0)).has_exchangeable_rows


def test_copy_uses_new_folds_and_metric():
    validation = CrossValidation(Ridge(), X, Y, 3, None, None)
    validation.score(MASK, True)
    other = validation.with_folds(list(KFold(4).split(X))).with_scoring(get_scorer("neg_max_error"))
    expected = cross_val_score(Ridge(), X[:, MASK], Y, cv=4, scoring="neg_max_error")
    assert_same_scores(other, MASK, expected)


@pytest.mark.parametrize("rows", [None, np.arange(5, 40), Y > 0])
def test_fit_model_and_score_model_use_given_rows(rows):
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        validation = CrossValidation(ridge, X, Y, 3, None, None, {"sample_weight": WEIGHTS})
    indices = np.arange(60) if rows is None else rows
    table, y, weights = X[:, MASK][indices], Y[indices], WEIGHTS[indices]
    expected = clone(ridge).fit(table, y, weights).predict(table)
    model = validation.fit_model(MASK, rows)
    np.testing.assert_array_equal(model.predict(table), expected)
    assert validation.score_model(model, MASK, rows) == r2_score(y, expected, sample_weight=weights)


def test_evaluation_matches_cross_val_score():
    validation = CrossValidation(LogisticRegression(), X, Y > 0, 4, None, None)
    accuracies, brier_scores = (
        cross_val_score(LogisticRegression(), X[:, MASK], Y > 0, cv=4, scoring=scoring)
        for scoring in ("accuracy", "neg_brier_score")
    )
    expected = accuracies.mean(), accuracies.std(ddof=1) / 2, brier_scores.mean()
    assert validation.evaluate(MASK, with_brier=True) == pytest.approx(expected)


def score_weighted_r2(model, X, y, sample_weight=None):
    return r2_score(y, model.predict(X), sample_weight=sample_weight)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", score_weighted_r2])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_weighted_metric_equals_grid_search(scoring, in_pipeline):
    search = GridSearchCV(Ridge(), {}, cv=3, scoring=scoring)
    expected = search.fit(X[:, MASK], Y, sample_weight=WEIGHTS).best_score_
    model, key = Ridge(), "sample_weight"
    if in_pipeline:
        model = with_scaler(model).set_params(standardscaler__with_std=False)
        key = "ridge__sample_weight"
    validation = CrossValidation(model, X, Y, 3, scoring, None, {key: WEIGHTS.tolist()})
    weighted = validation.with_weighted_metric()
    assert weighted.score(MASK, True) == pytest.approx(expected)
    assert validation.score(MASK) != pytest.approx(expected)
    assert weighted.with_weighted_metric() is weighted


class UnweightedScoreRidge(Ridge):
    def score(self, X, y):
        return super().score(X, y)


@pytest.mark.parametrize(
    "scoring", [None, lambda model, X, y: 0.0, make_scorer(lambda y_true, y_pred: 0.0)]
)
def test_metric_without_sample_weight_parameter_warns(scoring):
    params = {"unweightedscoreridge__sample_weight": WEIGHTS}
    model = with_scaler(UnweightedScoreRidge())
    validation = CrossValidation(model, X, Y, 3, scoring, None, params)
    with pytest.warns(UserWarning, match="no sample_weight parameter"):
        assert validation.with_weighted_metric() is validation


@pytest.mark.parametrize("params", [None, {"sample_weight": None}, {"sample_weight": 2.0}])
def test_metric_is_unchanged_without_per_row_weights(params):
    validation = CrossValidation(Ridge(), X, Y, 3, None, None, params)
    assert validation.sample_weight is None and validation.with_weighted_metric() is validation


def test_routed_alias_gives_sample_weight_and_leaves_metric_unweighted():
    with sklearn.config_context(enable_metadata_routing=True):
        model = with_scaler(Ridge().set_fit_request(sample_weight="fit_weight"))
        validation = CrossValidation(model, X, Y, 3, "r2", None, {"fit_weight": WEIGHTS})
    np.testing.assert_array_equal(validation.sample_weight, WEIGHTS)
    assert validation.with_weighted_metric() is validation


def test_with_rows_intersects_folds_and_indexes_weights():
    validation = CrossValidation(Ridge(), X, Y, 3, None, None, {"sample_weight": WEIGHTS})
    rows = np.r_[0:20:2, 25:40]  # none is a test row of the last fold
    subsample = validation.with_weighted_metric().with_rows(rows[::-1])
    expected = []
    for train, test in [(rows[10:], rows[:10]), (rows[:10], rows[10:])]:
        model = Ridge().fit(X[train][:, MASK], Y[train], WEIGHTS[train])
        expected.append(model.score(X[test][:, MASK], Y[test], WEIGHTS[test]))
    np.testing.assert_allclose(subsample.score(MASK), np.mean(expected))
    np.testing.assert_array_equal(subsample.sample_weight, WEIGHTS[rows])
    with pytest.raises(ValueError, match="No fold has both"):
        validation.with_rows(np.arange(10))
