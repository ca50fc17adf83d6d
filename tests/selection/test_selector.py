"""The selector on the host, where a spy estimator records every candidate."""

import gc
import signal
import weakref

import jax
import numpy as np
import pytest
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GroupKFold, cross_val_score

from tests.selection import estimators
from tests.selection.estimators import (
    SpyEstimator,
    UnpicklableError,
    make_index_table,
    make_recording_spy,
    make_selector,
)

X, Y = estimators.make_regression()
MODES = ["generalise", "maximise", "plain"]
pytestmark = pytest.mark.usefixtures("small_forests")


@pytest.mark.parametrize("mode", MODES)
def test_selects_informative_columns_and_reports_sklearn_score(mode):
    cv, groups = GroupKFold(3), np.arange(60) % 6
    fitted = make_selector(LinearRegression(), mode, cv=cv).fit(X, Y, groups=groups)
    kept = fitted.get_support()
    assert kept[[1, 4, 7]].all()
    np.testing.assert_array_equal(fitted.transform(X), X[:, kept])
    scores = cross_val_score(LinearRegression(), X[:, kept], Y, cv=cv, groups=groups)
    assert fitted.best_score_ == scores.mean() == fitted.history_[-1]
    assert mode == "generalise" or (np.diff(fitted.history_) >= 0).all()
    assert (fitted.stopped_, fitted.n_failures_, fitted.backend_) == ("finished", 0, "host")
    np.testing.assert_allclose(fitted.estimator_.coef_, LinearRegression().fit(X[:, kept], Y).coef_)


def test_candidates_depend_on_seed_but_not_on_progress(capsys):
    def record_candidates(**params):
        spy, fits = make_recording_spy()
        fitted = make_selector(spy, **params).fit(*make_index_table())
        assert len(fits) - 1 == 3 * len(set(fits)) == 3 * fitted.n_evaluations_  # and one refit
        return fits

    first = record_candidates()
    assert first != record_candidates(random_state=1)
    assert capsys.readouterr() == ("", "")
    assert first == record_candidates(progress=True, time_limit=1e6)
    assert "Selecting features" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["generalise", "plain"])
def test_failing_subsets_rank_last_and_are_counted(mode):
    with pytest.warns(FitFailedWarning, match="UnpicklableError: column 0 failed"):
        fitted = make_selector(SpyEstimator(estimators.raise_on_column_0), mode).fit(
            *make_index_table()
        )
    assert not fitted.get_support()[0] and 0 < fitted.n_failures_ < fitted.n_evaluations_


@pytest.mark.parametrize("mode", ["generalise", "plain"])
def test_exception_keeps_its_type_if_all_subsets_fail(mode, caplog):
    with pytest.raises(UnpicklableError, match="estimator failed"):
        make_selector(SpyEstimator(estimators.raise_always), mode).fit(*make_index_table())
    with pytest.raises(ValueError, match="The metric gave nan"):
        make_selector(SpyEstimator(score_columns=lambda columns: np.nan), mode).fit(
            *make_index_table()
        )
    assert not caplog.records


@pytest.mark.parametrize("mode", MODES)
def test_time_limit_keeps_current_result(mode):
    fitted = make_selector(SpyEstimator(), mode, time_limit=1e-9).fit(*make_index_table())
    assert fitted.stopped_ == "time_limit"
    assert fitted.history_.tolist() == [fitted.best_score_] == [fitted.get_support().sum()]


@pytest.mark.parametrize("signal_count", [1, 2])
@pytest.mark.parametrize("mode", MODES)
def test_interrupt_keeps_result_and_checkpoint_resumes(
    mode, signal_count, tmp_path, default_interrupt_handler
):
    def score_columns(columns):
        return np.sin(np.dot(columns, columns))

    spy, uninterrupted = make_recording_spy(score_columns)
    expected = make_selector(spy, mode).fit(*make_index_table())
    fits = []

    def interrupt_late(columns):
        fits.append(columns)
        for _ in range(signal_count if len(fits) == len(uninterrupted) * 2 // 3 else 0):
            signal.raise_signal(signal.SIGINT)

    fitted = make_selector(
        SpyEstimator(interrupt_late, score_columns), mode, checkpoint=tmp_path / "fit.npz"
    )
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(*make_index_table())
    assert fitted.stopped_ == "interrupted"
    assert fitted.best_score_ == pytest.approx(score_columns(fitted.get_support(indices=True)))

    fitted.fit(*make_index_table())
    np.testing.assert_array_equal(fitted.support_, expected.support_)
    np.testing.assert_array_equal(fitted.history_, expected.history_)
    assert fitted.n_evaluations_ == expected.n_evaluations_
    assert len(fits) <= len(uninterrupted) + 3 * (6 + 16) + 4  # a lost batch, probes, a refit


def test_unseeded_fits_resume_until_finished(tmp_path):
    fitted = make_selector(Ridge(), checkpoint=tmp_path / "fit", time_limit=1e-9, random_state=None)
    stop_reasons = [fitted.fit(X, Y).stopped_ for _ in range(11)]
    assert (
        stop_reasons[0] == "time_limit"
        and stop_reasons[-1] == "finished"
        and len(fitted.history_) == 10
    )


def test_checkpoint_of_other_fit_raises_and_is_unchanged(tmp_path):
    path = tmp_path / "fit.npz"
    make_selector(Ridge(), checkpoint=path, time_limit=1e-9).fit(X, Y)
    saved = path.read_bytes()
    for estimator, table in [(Ridge(2), X), (Ridge(), X + np.eye(60, 12))]:
        with pytest.raises(ValueError, match="is for other data"):
            make_selector(estimator, checkpoint=path).fit(table, Y)
    assert path.read_bytes() == saved


def test_interrupt_before_first_score_is_raised():
    def interrupt(columns):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_selector(SpyEstimator(interrupt)).fit(*make_index_table())


@pytest.mark.parametrize("mode", MODES)
def test_base_exception_during_search_keeps_its_type(mode):
    spy, fits = make_recording_spy()
    make_selector(spy, mode).fit(*make_index_table())
    remaining_fits = iter(range(len(fits) - 20))

    def exit_during_search(columns):
        if next(remaining_fits, None) is None:
            raise SystemExit(3)

    with pytest.raises(SystemExit, match="3"):
        make_selector(SpyEstimator(exit_during_search), mode).fit(*make_index_table())


def test_second_table_compiles_nothing_and_is_freed(caplog):
    make_selector(SpyEstimator(), "generalise").fit(*make_index_table())
    table, y = make_index_table()
    with jax.log_compiles():
        fitted = make_selector(SpyEstimator(), "generalise", alpha=1, random_state=5).fit(table, y)
    assert not caplog.records
    reference = weakref.ref(table)
    del table
    gc.collect()
    assert reference() is None and fitted.get_support().any()


@pytest.mark.parametrize(
    "params",
    [
        {"alpha": np.nan},
        {"iterations": 0},
        {"rounds": -1},
        {"min_features": 13},
        {"max_features": 0},
        {"backend": "gpu"},
        {"time_limit": -1},
        {"size_penalty": -1},
        {"mode": "fast"},
        {"prior": "forest"},
        {"prior": [0.0]},
        {"max_evaluations": 0},
        {"feature_costs": [1] * 12},
        {"max_cost": -1},
        {"max_cost": 0.5},
        {"max_cost": 1, "keep": [0, 1]},
        {"feature_costs": [1, 2], "max_cost": 9},
        {"feature_costs": [-1] * 12, "max_cost": 9},
        {"feature_costs": {"age": 1}, "max_cost": 9},
        {"keep": ["age"]},
        {"keep": [12]},
        {"keep": [0, 1], "max_features": 1},
        {"column_groups": [[0, 1], [1, 2]]},
        {"column_groups": [range(6), range(6, 12)], "max_features": 5},
        {"initial_features": [0, 1], "max_features": 1},
    ],
    ids=str,
)
def test_invalid_parameter_is_named_in_error(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make_selector(Ridge(), **params).fit(X, Y)


def test_unfitted_use_missing_y_and_wrong_width_raise():
    with pytest.raises(NotFittedError):
        make_selector(Ridge()).transform(X)
    with pytest.raises(ValueError, match="requires y"):
        make_selector(Ridge()).fit(X)
    with pytest.raises(ValueError, match="12 features"):
        make_selector(SpyEstimator()).fit(*make_index_table()).transform(X[:, 1:])
