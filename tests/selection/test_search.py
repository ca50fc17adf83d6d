"""The selector's searches, on tables whose informative columns are known."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from lightgbm import LGBMClassifier
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.svm import SVC

import jaxmc
from jaxmc import NRPASelector
from jaxmc.selection import proxy_search
from tests.selection.estimators import (
    SpyEstimator,
    make_index_table,
    make_recording_spy,
    make_regression,
    make_selector,
    score_nearest_centroid,
)

X, Y = make_regression(rows=90)
MODES = ["generalise", "maximise", "plain"]


def select_indices(estimator, X, y, **params):
    return NRPASelector(estimator, **params).fit(X, y).get_support(indices=True).tolist()


def compute_training_error(X, y, columns):
    return np.linalg.lstsq(np.c_[X[:, columns], np.ones(len(X))], y)[1][0]


@pytest.mark.optimised
def test_default_search_selects_only_informative_columns():
    table, y = make_regression(rows=90, columns=600)
    fitted = NRPASelector(Ridge()).fit(table, y)
    assert fitted.get_support(indices=True).tolist() == [1, 4, 7]
    assert (fitted.backend_, fitted.stopped_, len(fitted.winners_)) == ("device", "finished", 4)
    assert fitted.best_score_ == cross_val_score(Ridge(), fitted.transform(table), y, cv=3).mean()


@pytest.mark.parametrize("seed", range(4))
def test_every_size_has_least_squares_optimum(seed):
    generator = np.random.default_rng(seed)
    table = generator.normal(size=(100, 14)) @ generator.normal(size=(14, 14))
    y = table @ generator.normal(size=14) + generator.normal(size=100)
    fitted = NRPASelector(LinearRegression(), max_features=4).fit(table, y)
    for size in range(1, 5):
        subsets = map(list, itertools.combinations(range(14), size))
        optimum = min(subsets, key=lambda columns: compute_training_error(table, y, columns))
        assert fitted.get_support(indices=True, size=size).tolist() == optimum


def test_adapt_and_search_lower_error_on_correlated_columns():
    errors = np.zeros((8, 3))
    for seed, index in np.ndindex(errors.shape):
        generator = np.random.default_rng(seed)
        table = generator.normal(size=(150, 40)) @ generator.normal(size=(40, 120))
        table += generator.normal(size=table.shape)
        y = table[:, :20] @ generator.normal(size=20)
        params = [{}, {"alpha": 0}, {"rounds": 0}][index]
        columns = select_indices(Ridge(), table, y, max_features=12, **params)
        errors[seed, index] = compute_training_error(table, y, columns)
    _, without_adapt, without_search = np.exp(np.log(errors / errors[:, :1]).mean(axis=0))
    assert without_adapt > 1.03 and without_search > 1.5


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_suppressor_pair_is_found_beyond_shortlist_size(convert):
    generator = np.random.default_rng(0)
    table, y = generator.normal(size=(200, 1500)), generator.normal(size=200)
    table[:, 1200] = 20 * table[:, 8] + y + 0.3 * generator.normal(size=200)
    assert select_indices(Ridge(0.01), convert(table), y) == [8, 1200]
    assert select_indices(Ridge(0.01), convert(table), y, max_features=2, rounds=0) != [8, 1200]


@pytest.mark.parametrize(
    "estimator",
    [KNeighborsClassifier(), SVC(), LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1)],
)
@pytest.mark.usefixtures("small_forests")
def test_interacting_pair_is_found_alone(estimator):
    table = np.random.default_rng(0).normal(size=(400, 250))
    assert select_indices(estimator, table, table[:, 100] * table[:, 200] > 0) == [100, 200]


@pytest.mark.optimised
def test_trees_find_complementary_columns_that_rankings_miss():
    generator = np.random.default_rng(0)
    latent = generator.normal(size=(600, 3))
    table = np.repeat(latent, [12, 12, 1], axis=1) + 0.05 * generator.normal(size=(600, 25))
    labels = latent**2 @ [1.0, 0.6, 0.4] > 1.5
    fitted = NRPASelector(SVC(), max_features=3).fit(table, labels)
    assert (fitted.get_support(indices=True) // 12).tolist() == [0, 1, 2]
    assert (fitted.backend_, fitted.backend_reason_) == ("host", "it has no SVC")
    assert fitted.n_evaluations_ < 20
    assert NRPASelector(SVC(), max_features=3, rounds=0).fit(table, labels).best_score_ < 0.9


def test_grouped_folds_reject_column_that_fails_on_new_groups():
    generator = np.random.default_rng(0)
    groups, y = np.arange(300) // 100, generator.normal(size=300)
    table = generator.normal(size=(300, 12))
    table[:, 2] = y * np.array([1, 1, 8])[groups] * 0.1 + 0.01 * table[:, 2]
    table[:, 9] += 0.8 * y
    assert select_indices(
        Ridge(1e-3), table, y, max_features=1, cv=GroupKFold(3).split(X=y, groups=groups)
    ) == [9]


def test_weights_decide_ranking_and_metric():
    generator = np.random.default_rng(0)
    table, weights = generator.normal(size=(300, 8)), (np.arange(300) % 5 == 0) * 1.0
    y = 3 * np.where(weights > 0, table[:, 0], table[:, 5]) + 0.1 * generator.normal(size=300)
    fitted = NRPASelector(Ridge()).fit(table, y, sample_weight=weights)
    assert fitted.get_support(indices=True).tolist() == [0] and fitted.best_score_ > 0.99


@pytest.mark.parametrize("columns", [[0, 1], [10, 11]])
def test_unsupervised_result_does_not_depend_on_position(columns):
    table = np.random.default_rng(0).normal(size=(90, 12))
    table[:, columns] += np.array([[0, 0], [9, 0], [0, 9]])[np.arange(90) % 3]
    params = {"scoring": lambda model, X: silhouette_score(X, model.predict(X)), "min_features": 2}
    model = KMeans(3, n_init=1, random_state=0)
    assert select_indices(model, table, None, max_features=2, **params) == columns


def test_cost_budget_gives_best_affordable_subset():
    frame = pd.DataFrame(np.c_[X, X[:, 1] + 0.3 * X[:, 0]], columns=list("abcdefghijklm"))
    costs = dict.fromkeys(frame, 0.1) | {"b": 5, "e": 0.2, "a": 1}
    fitted = NRPASelector(Ridge(), feature_costs=costs, max_cost=0.4).fit(frame, Y)
    assert fitted.get_feature_names_out().tolist() == ["e", "h", "m"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.usefixtures("small_forests")
def test_every_candidate_is_within_budget_and_count(mode):
    spy, fits = make_recording_spy(score_columns=sum)
    params = {"feature_costs": np.arange(12), "max_cost": 20, "max_evaluations": 25}
    fitted = make_selector(spy, mode, **params).fit(*make_index_table())
    assert fitted.best_score_ <= max(map(sum, fits)) <= 20
    assert len(fits) - 1 == 3 * fitted.n_evaluations_ <= 3 * 25


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("max_evaluations", [1, 3, 60])
def test_max_evaluations_is_a_limit_on_device(mode, max_evaluations):
    fitted = NRPASelector(Ridge(), mode=mode, max_evaluations=max_evaluations).fit(X, Y)
    assert max_evaluations / 2 <= fitted.n_evaluations_ <= max_evaluations
    assert fitted.stopped_ == "finished"
    assert fitted.best_score_ == cross_val_score(Ridge(), fitted.transform(X), Y, cv=3).mean()


@pytest.mark.usefixtures("small_forests")
def test_host_backend_scores_every_playout_through_callback(monkeypatch):
    monkeypatch.setattr(proxy_search, "advance_rounds", None)  # calling it would raise
    fitted = NRPASelector(Ridge(), backend="host", max_features=3, rounds=2).fit(X, Y)
    assert fitted.get_support(indices=True).tolist() == [1, 4, 7]
    assert (fitted.backend_, len(fitted.winners_)) == ("host", 2) and fitted.n_evaluations_ > 15


@pytest.mark.parametrize(("backend", "expected"), [("auto", "device"), ("host", "host")])
def test_fit_on_new_table_compiles_nothing(compilations, backend, expected):
    NRPASelector(Ridge(), max_features=4, rounds=1, backend=backend).fit(X, Y)
    compilations.clear()
    selector = NRPASelector(Ridge(), max_features=4, rounds=1, backend=backend)
    selector.fit(*make_regression(rows=89, seed=1))
    assert selector.backend_ == expected and not compilations


def test_maximise_mode_finds_brute_force_optimum():
    subsets = np.array(list(itertools.product([False, True], repeat=12)))
    scores = jaxmc.cv_scorer(Ridge(), X, Y + X[::-1, 0], backend="device")(subsets)
    fitted = NRPASelector(Ridge(), mode="maximise", rounds=4).fit(X, Y + X[::-1, 0])
    np.testing.assert_array_equal(fitted.support_, subsets[jax.device_get(scores).argmax()])


@pytest.mark.usefixtures("small_forests")
def test_selector_accepts_custom_jax_backend():
    labels = np.digitize(X[:, 5], [-0.5, 0.5])
    fitted = NRPASelector(NearestCentroid(), cv=TimeSeriesSplit(2), backend=score_nearest_centroid)
    assert fitted.fit(X, labels).get_support(indices=True).tolist() == [5]
    assert fitted.backend_ == "device"


@pytest.mark.usefixtures("small_forests")
def test_plain_mode_starts_from_uniform_prior():
    spy, fits = make_recording_spy()
    make_selector(spy, level=1, playouts=200).fit(*make_index_table())
    frequencies = np.bincount(np.concatenate(fits)) / len(fits)
    np.testing.assert_allclose(frequencies, 0.5, atol=4 * 0.5 / np.sqrt(200))


@pytest.mark.usefixtures("small_forests")
@pytest.mark.parametrize("mode", MODES)
def test_optimal_initial_features_are_selected(mode):
    optimum = (0, 3, 5, 8, 10)
    spy = SpyEstimator(score_columns=lambda columns: float(columns == optimum))
    fitted = make_selector(spy, mode, initial_features=optimum).fit(*make_index_table())
    assert tuple(fitted.get_support(indices=True)) == optimum


def test_zero_rounds_select_columns_with_positive_prior():
    selector = make_selector(SpyEstimator(), "generalise", prior=np.arange(12) - 8.5, rounds=0)
    assert selector.fit(*make_index_table()).get_support(indices=True).tolist() == [9, 10, 11]


@pytest.mark.usefixtures("small_forests")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("rounds", [0, None])
def test_search_goes_on_without_failing_top_column(rounds):
    class BoundedRidge(Ridge):
        def fit(self, X, y):
            assert X.max() < 100
            return super().fit(X, y)

    selector = NRPASelector(BoundedRidge(), max_features=4, rounds=rounds)
    selector.fit(X + 1000 * (np.arange(12) == 1), Y[:, None])
    assert selector.support_[[1, 4, 7]].tolist() == [False, True, True]
    assert "no BoundedRidge" in selector.backend_reason_


@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", "neg_mean_absolute_error"])
def test_result_does_not_depend_on_units_of_target(scoring):
    expected = select_indices(Ridge(), X, Y, max_features=4, scoring=scoring)
    assert {1, 4, 7} <= set(expected)
    for scale in (1e-6, 1e6):
        assert select_indices(Ridge(), X, scale * Y, max_features=4, scoring=scoring) == expected


@pytest.mark.parametrize("rounds", [0, None])
def test_tight_budget_still_reaches_min_features(rounds):
    costs = np.where(np.isin(np.arange(12), [0, 2, 3]), 1, 10)
    params = {"min_features": 4, "max_features": 4, "feature_costs": costs, "max_cost": 21}
    assert select_indices(Ridge(), X, Y, rounds=rounds, **params) == [0, 1, 2, 3]


@pytest.mark.usefixtures("small_forests")
def test_group_wider_than_playouts_is_selected():
    generator = np.random.default_rng(0)
    table, levels = generator.normal(size=(900, 40)), generator.integers(0, 60, 900)
    y = 3 * table[:, 0] + generator.normal(size=60)[levels] + 0.3 * generator.normal(size=900)
    group = list(range(40, 100))
    table = np.c_[table, np.eye(60)[levels]]
    assert set(select_indices(Ridge(), table, y, column_groups=[group])) >= {0, *group}
