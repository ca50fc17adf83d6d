"""Every phase of a fit checks the deadline. A simulated clock advances by one second per fit."""

import time
import types

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.tree import ExtraTreeRegressor

from jaxmc import NRPASelector
from tests.selection.estimators import SpyEstimator, make_index_table, make_regression

MODES = ["generalise", "maximise", "plain"]


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


@pytest.mark.parametrize("time_limit", [1, 20, 300])
def test_ranking_takes_a_fraction_of_time_limit(monkeypatch, clock, time_limit):
    fit = ExtraTreeRegressor.fit

    def fit_slowly(*arguments, **keywords):
        clock.now += 1
        return fit(*arguments, **keywords)

    monkeypatch.setattr(ExtraTreeRegressor, "fit", fit_slowly)
    selector = NRPASelector(Ridge(), backend="host", rounds=0, time_limit=time_limit)
    selector.fit(*make_regression())
    assert clock.now == np.ceil(0.3 * time_limit) and selector.stopped_ == "time_limit"
    assert selector.support_[[1, 4]].all()


@pytest.mark.usefixtures("small_forests")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("time_limit", [1, 10, 40, 100, 160, 200])
def test_scoring_stops_at_deadline(clock, mode, time_limit):
    def advance_clock(columns):
        clock.now += 1

    def score_columns(columns):
        return np.sin(np.dot(columns, columns))

    params = {"mode": mode, "backend": "host", "iterations": 10, "playouts": 6, "rounds": 16}
    selector = NRPASelector(
        SpyEstimator(advance_clock, score_columns), time_limit=time_limit, **params
    )
    selector.fit(*make_index_table())
    # The subset in progress, the answer and the final fit.
    assert time_limit <= clock.now <= time_limit + 2 + 3 + 1
    assert (selector.stopped_, selector.n_failures_) == ("time_limit", 0)
    assert selector.best_score_ == pytest.approx(score_columns(selector.get_support(indices=True)))


@pytest.mark.parametrize("mode", MODES)
def test_expired_deadline_still_gives_scored_answer(mode):
    X, y = make_regression()
    selector = NRPASelector(Ridge(), mode=mode, keep=[0], max_features=4, time_limit=1e-9).fit(X, y)
    assert selector.support_[0] and selector.support_.sum() <= 4 and selector.n_evaluations_ <= 2
    expected = cross_val_score(Ridge(), X[:, selector.support_], y, cv=3).mean()
    assert selector.best_score_ == pytest.approx(expected)


@pytest.mark.usefixtures("small_forests")
@pytest.mark.parametrize("mode", MODES)
def test_time_limited_fits_resume_to_unlimited_result(tmp_path, mode):
    params = {"mode": mode, "backend": "host", "rounds": 2, "iterations": 3, "playouts": 6}
    expected = NRPASelector(Ridge(), **params).fit(*make_regression())
    selector = NRPASelector(Ridge(), checkpoint=tmp_path / "fit", time_limit=1e-9, **params)
    assert any(selector.fit(*make_regression()).stopped_ == "finished" for _ in range(60))
    np.testing.assert_array_equal(selector.support_, expected.support_)
    np.testing.assert_array_equal(selector.history_, expected.history_)
