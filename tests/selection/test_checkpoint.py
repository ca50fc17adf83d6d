"""A checkpoint resumes the fit that wrote it, and no other.

Commit 9e6f72a wrote the version 1 files, as `tests/released/saved_runs.py` describes.
"""

import json
import shutil
import types

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from jaxmc import NRPASelector
from jaxmc.selection.cross_validation import CrossValidation
from tests.released import saved_runs
from tests.released.saved_runs import make_selector, negative_absolute_error

X, Y = saved_runs.make_table()


def fit_selector(path, estimator=None, table=X, **params):
    budget = {"mode": "plain", "backend": "host", "iterations": 6, "playouts": 6}
    estimator = Ridge() if estimator is None else estimator
    return NRPASelector(estimator, checkpoint=path, **budget | params).fit(table, Y)


@pytest.fixture
def scored_masks(monkeypatch):
    """The masks that scikit-learn cross-validates."""
    masks, score = [], CrossValidation.evaluate

    def record_score(self, mask, *options):
        if not isinstance(self.estimator, DummyRegressor):
            masks.append(mask)
        return score(self, mask, *options)

    monkeypatch.setattr(CrossValidation, "evaluate", record_score)
    return masks


class PowerError:
    def __init__(self, power):
        self.power, self.call_count = power, 0

    def __call__(self, model, X, y):
        self.call_count += 1
        return -np.mean(np.abs(model.predict(X) - y) ** self.power)


def vary_metric_attribute(value, directory):
    return {"scoring": PowerError(1 + value)}


def vary_metric_slice(value, directory):
    rows = slice(value, None)
    return {"scoring": lambda model, X, y: model.score(X[rows], y[rows])}


def vary_metric_file(value, directory):
    (path := directory / "power.txt").write_text(str(1 + value))
    return {"scoring": lambda *arguments: PowerError(int(path.read_text()))(*arguments)}


def vary_estimator_code(value, directory):
    config = types.SimpleNamespace(alpha=1 + 100 * value)

    class Model(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.model_ = Ridge(config.alpha).fit(X, y)
            return self

        def predict(self, X):
            return self.model_.predict(X)

    return {"estimator": Model()}


def vary_column_slice(value, directory):
    transformer = make_column_transformer(("passthrough", slice(0, 7 + value)))
    return {"estimator": make_pipeline(transformer, Ridge()), "keep": [0]}


def vary_frozen_estimator(value, directory):
    return {"estimator": FrozenEstimator(Ridge().fit(X, Y + value)), "min_features": 8}


def vary_backend_constant(value, directory):
    weights = np.ones((100, 8), np.float32)
    weights[50, 7] += value
    return {"backend": lambda mask, *_: jnp.sum(jnp.asarray(weights) @ mask)}


def vary_table_cell(value, directory):
    return {"table": X + 1e-9 * value * np.eye(*X.shape), "scoring": negative_absolute_error}


@pytest.mark.parametrize(
    "vary",
    [
        vary_metric_attribute,
        vary_metric_slice,
        vary_metric_file,
        vary_estimator_code,
        vary_column_slice,
        vary_frozen_estimator,
        vary_backend_constant,
        vary_table_cell,
    ],
)
def test_changed_fit_is_refused_and_file_is_unchanged(tmp_path, vary):
    path = tmp_path / "fit.npz"
    first = fit_selector(path, **vary(0, tmp_path))
    content = path.read_bytes()
    assert fit_selector(path, **vary(0, tmp_path)).best_score_ == first.best_score_
    with pytest.raises(ValueError, match="is for other data"):
        fit_selector(path, **vary(1, tmp_path))
    assert path.read_bytes() == content


def test_metric_that_counts_calls_resumes(tmp_path):
    metric = PowerError(1)
    first = fit_selector(tmp_path / "fit.npz", scoring=metric)
    assert metric.call_count == 3 * (first.n_evaluations_ + 1) > 3 * 16  # and chance_score_
    second = fit_selector(tmp_path / "fit.npz", scoring=metric)
    assert metric.call_count == 3 * (first.n_evaluations_ + 8 + 2)
    np.testing.assert_array_equal(second.history_, first.history_)


def test_unseeded_scikit_learn_estimator_resumes(tmp_path, scored_masks):
    first = fit_selector(tmp_path / "fit.npz", ExtraTreesRegressor(2))
    scored_masks.clear()
    second = fit_selector(tmp_path / "fit.npz", ExtraTreesRegressor(2))
    assert second.best_score_ == first.best_score_ and not scored_masks


def test_unrepeatable_opaque_scores_are_computed_again(tmp_path):
    generator = np.random.default_rng(0)
    fit_selector(tmp_path / "fit.npz", scoring=lambda *_: 10 + generator.random())
    with pytest.warns(UserWarning, match="cannot be verified"):
        selector = fit_selector(tmp_path / "fit.npz", scoring=lambda *_: generator.random())
    assert selector.trials_.scores.max() == selector.best_score_ < 1


@pytest.fixture(params=saved_runs.DIRECTORIES, ids=lambda directory: directory.name)
def released_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def read_result(directory, name):
    return json.loads((directory / "results.json").read_text())[name]


@pytest.mark.parametrize("name", saved_runs.SELECTOR_SETTINGS)
def test_version_1_file_gives_released_result(released_directory, name):
    expected = read_result(released_directory, name)
    for _ in range(2):  # the first fit may migrate the file
        selector = make_selector(name, released_directory / f"{name}.npz").fit(X, Y)
        assert selector.support_.tolist() == expected["support"]
        assert selector.best_score_ == pytest.approx(expected["score"])


def test_version_1_scores_are_reused_if_digest_matches(released_directory, scored_masks):
    selector = make_selector("maximise", released_directory / "maximise.npz").fit(X, Y)
    assert len(scored_masks) < selector.n_evaluations_ / 2


@pytest.mark.parametrize("name", ["maximise", "metric"])
def test_version_1_best_subset_survives_shorter_search(released_directory, name):
    changes = {"random_state": 4, "rounds": 1, "iterations": 1, "playouts": 1, "time_limit": 1e-9}
    expected = read_result(released_directory, name)
    for _ in range(2):
        selector = make_selector(name, released_directory / f"{name}.npz", **changes).fit(X, Y)
        assert selector.support_.tolist() == expected["support"]


@pytest.mark.parametrize(
    ("changes", "row_count"), [({"scoring": PowerError(2)}, 40), ({}, 39)], ids=["metric", "rows"]
)
def test_version_1_file_of_other_fit_is_refused(released_directory, changes, row_count):
    content = (path := released_directory / "metric.npz").read_bytes()
    with pytest.raises(ValueError, match="is for other data"):
        make_selector("metric", path, **changes).fit(X[:row_count], Y[:row_count])
    assert path.read_bytes() == content


def test_version_1_scores_are_not_reused_for_changed_column(released_directory):
    table = X.copy()
    table[0, 6] += 1e-7
    selector = make_selector("metric", released_directory / "metric.npz")
    try:
        selector.fit(table, Y)
    except ValueError as error:
        assert "is for other data" in str(error)
    else:
        columns = table[:, selector.support_]
        scores = cross_val_score(Ridge(), columns, Y, cv=3, scoring=negative_absolute_error)
        assert selector.best_score_ == pytest.approx(scores.mean(), rel=1e-13)
