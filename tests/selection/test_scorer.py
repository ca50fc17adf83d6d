import gc
import pathlib
import subprocess
import sys
import textwrap
import weakref

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import jaxmc
from jaxmc import cv_scorer
from jaxmc.selection.cached_scorer import CachedScorer
from tests.selection import estimators
from tests.selection.estimators import (
    SpyEstimator,
    UnpicklableError,
    make_index_table,
    make_recording_spy,
)

X, Y = estimators.make_regression()
LABELS = np.digitize(Y, [-1, 1])
MASKS = np.random.default_rng(1).random((3, 12)) < 0.5
X_WITH_NAN = np.where((np.arange(60)[:, None] % 7 == 0) & np.isin(np.arange(12), [2, 9]), np.nan, X)
NAMES = list("abcdefghijkl")
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
ENCODED = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")), remainder="passthrough"
    ),
    Ridge(),
)
MIXED = pd.DataFrame(X, columns=NAMES, index=np.arange(60)[::-1]).assign(
    c=["u", "v"] * 30, e=pd.Categorical(["p", "q", "r"] * 20)
)


@pytest.fixture
def host_calls(monkeypatch):
    """The type and shape of each batch that reaches a `CachedScorer`."""
    calls, score = [], CachedScorer.score

    def record_call(self, masks):
        calls.append((type(masks), masks.shape))
        return score(self, masks)

    monkeypatch.setattr(CachedScorer, "score", record_call)
    return calls


class OffsetScoreClassifier(GaussianNB):
    def score(self, X, y):
        return super().score(X, y) - 1


@pytest.mark.parametrize(
    ("estimator", "table", "y", "params"),
    [
        (LOGISTIC, X, LABELS, {}),
        (LOGISTIC, X, Y > 0, {"scoring": "roc_auc"}),
        (GaussianNB(), X, np.array(["x", "y", "z"])[LABELS].tolist(), {"scoring": "accuracy"}),
        (RidgeClassifier(), X, np.c_[Y > 0, Y > 1], {}),
        (OffsetScoreClassifier(), X, LABELS, {}),
        (Ridge(), X, Y, {"scoring": "neg_mean_squared_error", "cv": TimeSeriesSplit(4)}),
        (Ridge(), X, Y, {"cv": GroupKFold(3), "groups": np.arange(60) % 5}),
        (Ridge(), X, Y, {"cv": [(Y > 0, Y <= 0)], "scoring": lambda m, X, y: m.coef_.sum()}),
        (Ridge(), scipy.sparse.csc_array(X * (X > 0)), Y, {}),
        (make_pipeline(SimpleImputer(), Ridge()), X_WITH_NAN, Y, {}),
        (ENCODED, MIXED, pd.Series(Y, MIXED.index), {}),
    ],
)
def test_scores_equal_cross_val_score(estimator, table, y, params):
    params = {"cv": 3} | params
    columns = table.iloc if isinstance(table, pd.DataFrame) else table
    expected = [cross_val_score(estimator, columns[:, m], y, **params).mean() for m in MASKS]
    scorer = cv_scorer(estimator, table, y, **params)
    np.testing.assert_array_equal(scorer(MASKS), np.float32(expected))
    np.testing.assert_array_equal(scorer.cached_scorer.score(MASKS), expected)


@pytest.mark.parametrize("make_cv", [lambda: KFold(3, shuffle=True), lambda: KFold(3).split(X)])
def test_folds_are_drawn_once(make_cv):
    scores = cv_scorer(Ridge(), np.tile(X[:, 1:2], 3), Y, cv=make_cv())(np.eye(3, dtype=bool))
    assert np.isfinite(scores[0]) and scores[0] == scores[1] == scores[2]


def test_one_host_call_per_batch_under_nested_vmaps(host_calls):
    scorer = cv_scorer(SpyEstimator(), *make_index_table())
    masks = np.random.default_rng(0).random((2, 3, 4, 12)) < 0.6
    actual = jax.jit(jax.vmap(jax.vmap(scorer, in_axes=1)))(masks)
    np.testing.assert_array_equal(actual, masks.sum(axis=-1).transpose(0, 2, 1))
    assert host_calls == [(np.ndarray, (2 * 4 * 3, 12))]


def test_large_batch_does_not_deadlock_on_one_core():
    program = """
        import os
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import jax, numpy as np
        from jaxmc import cv_scorer
        from tests.selection.estimators import SpyEstimator, make_index_table
        subsets = np.random.default_rng(0).random((3, 7071)) < 0.5
        masks = subsets[np.arange(400).reshape(50, 8) % 3]
        scores = jax.jit(jax.vmap(cv_scorer(SpyEstimator(), *make_index_table(7071))))(masks)
        assert (scores == masks.sum(axis=-1)).all()
    """
    root = pathlib.Path(__file__).parents[2]
    command = [sys.executable, "-c", textwrap.dedent(program)]
    subprocess.run(command, cwd=root, check=True, timeout=120)


def test_vmapped_search_calls_host_once_per_step_without_refits(host_calls):
    spy, fits = make_recording_spy()
    scorer = cv_scorer(spy, *make_index_table(5), cv=2)

    @jax.jit
    def search(keys, problem):
        return jax.vmap(lambda key: jaxmc.stabilized_nrpa(key, problem, 2, 6, 8).score)(keys)

    actual = search(jax.random.split(jax.random.key(0), 3), jaxmc.FeatureSubsets(scorer))
    assert actual.tolist() == [5, 5, 5]
    assert host_calls == [(np.ndarray, (3 * 8, 5))] * 6
    assert len(fits) == 2 * len(set(fits)) == 2 * scorer.n_evaluations


@pytest.mark.parametrize("backend", ["host", "auto"])
def test_search_compiles_once_and_frees_table(compilations, backend):
    table, y = make_index_table(5) if backend == "host" else estimators.make_regression()
    scorer = cv_scorer(SpyEstimator() if backend == "host" else Ridge(), table, y, backend=backend)
    jaxmc.nrpa(jax.random.key(0), jaxmc.FeatureSubsets(scorer), 1, 3).score.block_until_ready()
    compilations.clear()
    jaxmc.nrpa(jax.random.key(1), jaxmc.FeatureSubsets(scorer), 1, 3).score.block_until_ready()
    assert not compilations

    reference = weakref.ref(scorer.cached_scorer.validation.X)
    del scorer, table
    gc.collect()
    gc.collect()  # the first frees the scorer, which releases the compiled code
    assert reference() is None


def test_exception_is_raised_if_all_subsets_fail():
    scorer = cv_scorer(SpyEstimator(estimators.raise_always), *make_index_table())
    with pytest.raises(UnpicklableError, match="estimator failed"):
        scorer(MASKS)
    with pytest.raises(Exception, match="UnpicklableError: estimator failed"):
        jax.jit(scorer)(MASKS).block_until_ready()
    with pytest.raises(ValueError, match="'alpha' parameter of Ridge"):
        cv_scorer(Ridge(alpha=-1), X_WITH_NAN, Y)(MASKS)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"backend": "gpu"}, ValueError, "backend must be 'host', 'device'"),
        ({"X": X[:, 0]}, ValueError, r"shape \[rows, columns\]"),
        ({"y": Y[1:]}, ValueError, "inconsistent numbers of samples"),
        ({"y": np.r_[np.nan, Y[1:]]}, ValueError, "y contains NaN"),
        ({"cv": iter([])}, ValueError, "no folds"),
        ({"scoring": "acuracy"}, ValueError, "scoring"),
        ({"scoring": ["r2", "max_error"]}, TypeError, "one metric"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"estimator": SVC(kernel="precomputed")}, ValueError, "precomputed"),
    ],
)
def test_invalid_arguments_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        cv_scorer(**{"estimator": Ridge(), "X": X, "y": Y} | arguments)


@pytest.mark.parametrize("masks", [MASKS[:, 1:], MASKS.astype(int), True])
def test_invalid_masks_raise(masks):
    with pytest.raises(ValueError, match=r"booleans of shape \[batch, 12\]"):
        cv_scorer(Ridge(), X, Y, backend="auto")(masks)


@pytest.mark.parametrize("transform", [lambda scorer: scorer, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("changed", ["table", "target", "metric"])
def test_cached_scores_are_discarded_when_inputs_change(transform, changed):
    table, target, metric_settings = X.copy(), Y.copy(), {"power": 1}

    def metric(model, X, y):
        return -np.mean(np.abs(model.predict(X) - y) ** metric_settings["power"])

    scorer = cv_scorer(Ridge(), table, target, scoring=metric)
    score, masks = transform(scorer), np.tri(3, X.shape[1], 1, bool)
    before = np.asarray(score(masks))
    if changed == "metric":
        metric_settings["power"] = 2
    else:
        (table if changed == "table" else target)[0] += 5
    expected = [
        cross_val_score(Ridge(), table[:, mask], target, cv=3, scoring=metric).mean()
        for mask in masks
    ]
    np.testing.assert_allclose(score(masks), expected, rtol=1e-6)
    assert not np.allclose(before, expected) and scorer.n_evaluations == 3
