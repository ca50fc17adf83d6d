import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmc
from jaxmc import NRPASelector, nested_estimate
from tests.selection.estimators import make_regression, make_selector

X, Y = make_regression()
FRAME = pd.DataFrame(X, columns=list("abcdefghijkl"), index=np.arange(60)[::-1])


@pytest.mark.usefixtures("small_forests")
def test_nested_estimate_is_unbiased_on_noise_unlike_best_score():
    tables, labels = np.random.default_rng(0).normal(size=(3, 90, 12)), np.arange(90) % 2
    selector = NRPASelector(RidgeClassifier(), min_features=2, mode="maximise", rounds=1)
    estimates = [jaxmc.nested_estimate(selector, table, labels) for table in tables]
    score = np.mean([estimate.score for estimate in estimates])
    assert abs(score - 0.5) < 2.5 * 0.5 / np.sqrt(3 * 90)
    assert min(estimate.supports.sum(axis=2).min() for estimate in estimates) >= 2
    assert np.mean([selector.fit(table, labels).best_score_ for table in tables]) > score + 0.05


@pytest.mark.usefixtures("small_forests")
def test_nested_estimate_equals_cross_validated_pipeline():
    model = make_pipeline(StandardScaler(), Ridge())
    fixed = make_selector(model, "generalise", prior=np.arange(12) - 3.5, rounds=0)
    estimate = nested_estimate(fixed, FRAME, Y, keys=2)
    expected = cross_val_score(make_pipeline(fixed, model), FRAME, Y)
    np.testing.assert_allclose(estimate.scores, np.c_[expected, expected])
    np.testing.assert_array_equal(estimate.frequencies, np.arange(12) > 3)
    assert estimate.standard_error == pytest.approx(scipy.stats.sem(expected))
    assert not hasattr(fixed, "support_")
    with pytest.raises(ValueError, match="a number or a splitter"):
        nested_estimate(make_selector(model, "generalise", cv=list(KFold(3).split(X))), X, Y)


@pytest.mark.usefixtures("small_forests")
def test_nested_estimate_weights_outer_scores():
    weights = np.random.default_rng(0).exponential(size=60)
    selector = make_selector(Ridge(), "generalise", prior=np.arange(12) - 3.5, rounds=0)
    estimate = nested_estimate(selector, X, Y, cv=2, sample_weight=weights)
    for fold, (train, test) in enumerate(KFold(2).split(X)):
        table = X[:, estimate.supports[fold, 0]]
        model = Ridge().fit(table[train], Y[train], weights[train])
        expected = model.score(table[test], Y[test], weights[test])
        assert estimate.scores[fold, 0] == pytest.approx(expected)
