"""The size path, the ranking, predictions, and the warning about chance."""

import warnings

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

from jaxmc import NRPASelector
from tests.selection.estimators import make_regression

X, Y = make_regression(rows=90)
pytestmark = pytest.mark.usefixtures("small_forests")


@pytest.mark.parametrize("max_features", [4, None])
def test_path_has_every_size_with_sklearn_scores(max_features):
    selector = NRPASelector(Ridge(), max_features=max_features).fit(X, Y)
    path = selector.path_
    assert path.sizes.tolist() == list(range(1, (max_features or 12) + 1))
    for size, support, score, standard_error in zip(*path, strict=True):
        scores = cross_val_score(Ridge(), X[:, support], Y, cv=3)
        assert (score, standard_error) == pytest.approx(
            (scores.mean(), scores.std(ddof=1) / 3**0.5)
        )
        assert support.sum() == size and (selector.get_support(size=size) == support).all()
    assert [selector.get_support(True, size).tolist() for size in (1, 2, 3)] == [
        [1],
        [1, 4],
        [1, 4, 7],
    ]
    assert (selector.get_support(size=selector.support_.sum()) == selector.support_).all()
    with pytest.raises(ValueError, match=r"size must be one of path_.sizes.*got 13"):
        selector.get_support(size=13)


def test_ranking_is_one_for_selected_columns_and_then_distinct():
    selector = NRPASelector(Ridge(), max_features=2).fit(X, Y)
    assert selector.ranking_[[1, 4, 7]].tolist() == [1, 1, 2]
    assert sorted(selector.ranking_) == [1, *range(1, 12)]


def test_predict_and_score_use_selected_columns_and_metric():
    selector = NRPASelector(Ridge(), max_features=3, scoring="neg_mean_absolute_error", rounds=0)
    X_test, y_test = make_regression(seed=1)
    expected = Ridge().fit(X[:, [1, 4, 7]], Y).predict(X_test[:, [1, 4, 7]])
    np.testing.assert_allclose(selector.fit(X, Y).predict(X_test), expected)
    assert selector.score(X_test, y_test) == pytest.approx(-mean_absolute_error(y_test, expected))
    assert not hasattr(selector, "predict_proba")


def test_classifier_can_be_cross_validated_by_probability():
    selector = NRPASelector(LogisticRegression(), max_features=3, rounds=0)
    folds = StratifiedKFold(3).split(X, Y > 0)
    expected = [
        roc_auc_score(
            Y[test] > 0, selector.fit(X[train], Y[train] > 0).predict_proba(X[test])[:, 1]
        )
        for train, test in folds
    ]
    assert cross_val_score(selector, X, Y > 0, cv=3, scoring="roc_auc") == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
@pytest.mark.parametrize("seed", range(3))
def test_noise_labels_warn_and_weak_signal_does_not(scoring, seed):
    generator = np.random.default_rng(seed)
    table, noise = generator.normal(size=(200, 30)), generator.normal(size=200)
    selector = NRPASelector(GaussianNB(), scoring=scoring, max_features=4)
    with pytest.warns(UserWarning, match="no better than chance"):
        selector.fit(table, noise > 0)
    expected = cross_val_score(DummyClassifier(), table, noise > 0, cv=3, scoring=scoring).mean()
    assert selector.chance_score_ == pytest.approx(expected)
    with warnings.catch_warnings(action="error"):
        selector.fit(table, 0.7 * table[:, 5] + noise > 0)
