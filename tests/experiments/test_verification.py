"""A directory resumes the experiment that wrote it, and no other.

Commit 9e6f72a wrote the format version 1 directories, as `tests/released/saved_runs.py` describes.
"""

import functools
import itertools
import shutil
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from sklearn.datasets import load_wine
from sklearn.metrics import make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import ExtraTreeClassifier

import jaxmc
from jaxmc.experiments import executor
from tests.released import saved_runs

KEY = jax.random.key(0)
SCALAR = jax.ShapeDtypeStruct((), jnp.float32)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def make_callback_experiment(function):
    return lambda key, **_: {"y": io_callback(lambda: np.float32(function()), SCALAR)}


def make_scorer_experiment(scorer):
    return lambda key: {"y": scorer(jax.random.bernoulli(key, shape=(2, 13)))}


def vary_large_constant(value, directory):
    data = np.append(np.zeros(5000), value)
    return lambda key: {"y": jax.jit(lambda: jnp.sum(data))()}


def vary_reference_update(value, directory):
    def experiment(key):
        total = jax.new_ref(jax.random.uniform(key))
        jax.ref.addupdate(total, ..., float(value))
        return {"y": total[...]}

    return experiment


def vary_batching_rule(value, directory):
    function = jax.custom_batching.custom_vmap(lambda x: x)
    function.def_vmap(lambda size, batched, x: (x + value, True))
    return lambda key: {"y": function(jax.random.uniform(key))}


def vary_callback_attribute(value, directory):
    config = types.SimpleNamespace(step_count=10**7 + value)  # one float32 ulp
    return make_callback_experiment(lambda: config.step_count)


def vary_callback_slice(value, directory):
    rows = slice(3 + value)
    return make_callback_experiment(lambda: np.arange(9)[rows].sum())


def vary_callback_file(value, directory):
    np.save(path := directory / "data.npy", value)
    return make_callback_experiment(lambda: np.load(path))


def vary_scorer_table(value, directory):
    X, y = load_wine(return_X_y=True)
    X[100, 3] += 1e-9 * value
    return make_scorer_experiment(jaxmc.cv_scorer(GaussianNB(), X, y))


def vary_scorer_estimator(value, directory):
    estimator = GaussianNB(var_smoothing=(1 + value) * 1e-15)
    return make_scorer_experiment(jaxmc.cv_scorer(estimator, *load_wine(return_X_y=True)))


def vary_scorer_metric(value, directory):
    X, y = load_wine(return_X_y=True)
    scoring = make_scorer(lambda *_: value)
    return make_scorer_experiment(jaxmc.cv_scorer(GaussianNB(), X, y, scoring=scoring))


@pytest.mark.parametrize(
    "vary",
    [
        vary_large_constant,
        vary_reference_update,
        vary_batching_rule,
        vary_callback_attribute,
        vary_callback_slice,
        vary_callback_file,
        vary_scorer_table,
        vary_scorer_estimator,
        vary_scorer_metric,
    ],
)
def test_changed_value_is_refused_and_directory_is_unchanged(tmp_path, vary):
    out = tmp_path / "out"
    jaxmc.sweep(vary(0, tmp_path), KEY, 1, out=out)
    assert len(jaxmc.sweep(vary(0, tmp_path), KEY, 2, out=out)["y"]) == 2
    files = read_files(out)
    for seeds in 2, [100]:  # only saved rows, and only new rows
        with pytest.raises(ValueError, match="different experiment"):
            jaxmc.sweep(vary(1, tmp_path), KEY, seeds, out=out)
    assert read_files(out) == files


@pytest.mark.parametrize("changed_index", range(5))
def test_callback_change_at_one_grid_point_is_refused(tmp_path, changed_index):
    data = np.zeros(5, np.float32)

    def experiment(key, index):
        return {"y": jax.pure_callback(lambda index: data[int(np.asarray(index))], SCALAR, index)}

    jaxmc.sweep(experiment, KEY, 3, {"index": range(5)}, out=tmp_path)
    data[changed_index] = 1
    with pytest.raises(ValueError, match=f"'index': {changed_index}"):
        jaxmc.sweep(experiment, KEY, 3, {"index": range(5)}, out=tmp_path)


def test_changed_callback_is_refused_without_common_static_value(tmp_path):
    jaxmc.sweep(make_callback_experiment(lambda: 1), KEY, 1, {"kind": ["a"]}, out=tmp_path)
    with pytest.raises(ValueError, match="different experiment"):
        jaxmc.sweep(make_callback_experiment(lambda: 2), KEY, 1, {"kind": ["b"]}, out=tmp_path)


def test_callback_that_logs_resumes_and_recomputes_few_rows(tmp_path):
    calls = []
    experiment = make_callback_experiment(lambda: calls.append(None) or np.nan)
    jaxmc.sweep(experiment, KEY, 30, out=tmp_path)
    assert len(calls) == 30
    assert len(jaxmc.sweep(experiment, KEY, 35, out=tmp_path)["y"]) == 35
    assert 35 < len(calls) <= 35 + 3


def test_unseeded_scikit_learn_scorer_resumes(tmp_path):
    def run_sweep():
        scorer = jaxmc.cv_scorer(ExtraTreeClassifier(), *load_wine(return_X_y=True))
        return jaxmc.sweep(make_scorer_experiment(scorer), KEY, 3, out=tmp_path)["y"]

    np.testing.assert_array_equal(run_sweep(), run_sweep())


def test_version_names_unrepeatable_run(tmp_path):
    experiment = make_callback_experiment(functools.partial(next, itertools.count()))
    jaxmc.sweep(experiment, KEY, 2, out=tmp_path / "named", version="a")
    table = jaxmc.sweep(experiment, KEY, 4, out=tmp_path / "named", version="a")
    assert table["y"].tolist() == [0, 1, 2, 3] and table.record["version"] == "a"
    for version in "b", None:
        with pytest.raises(ValueError, match=f"version is 'a', not {version!r}"):
            jaxmc.sweep(experiment, KEY, 4, out=tmp_path / "named", version=version)
    jaxmc.sweep(experiment, KEY, 2, out=tmp_path / "unnamed")
    with pytest.raises(ValueError, match="not repeatable, name each run with version="):
        jaxmc.sweep(experiment, KEY, 2, out=tmp_path / "unnamed")


def test_version_does_not_hide_changed_jax_code(tmp_path):
    jaxmc.sweep(lambda key: {"y": 1}, KEY, 1, out=tmp_path, version=1)
    with pytest.raises(ValueError, match="different experiment"):
        jaxmc.sweep(lambda key: {"y": 2}, KEY, 1, out=tmp_path, version=1)


def test_digest_of_other_jax_version_is_verified_by_recomputation(tmp_path, monkeypatch):
    jaxmc.sweep(lambda key: {"y": 2 * jax.random.normal(key)}, KEY, 2, out=tmp_path)
    versions = executor._get_package_versions() | {"jax": "99.0"}
    monkeypatch.setattr(executor, "_get_package_versions", lambda: versions)
    with pytest.raises(ValueError, match="different experiment"):
        jaxmc.sweep(lambda key: {"y": jax.random.normal(key) / 0.501}, KEY, 3, out=tmp_path)
    table = jaxmc.sweep(lambda key: {"y": jax.random.normal(key) / 0.5}, KEY, 3, out=tmp_path)
    assert len(table.record["environments"]) == 2


@pytest.fixture(params=saved_runs.DIRECTORIES, ids=lambda directory: directory.name)
def released_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


@pytest.mark.parametrize("name", saved_runs.EXPERIMENTS)
def test_version_1_directory_opens_and_extends(released_directory, name):
    out, experiment = released_directory / name, saved_runs.EXPERIMENTS[name]()
    files, saved = read_files(out), jaxmc.Table.load(out)
    assert saved["scale"].tolist() == [0.5, 0.5, 2, 2] and saved["seed"].tolist() == [0, 1, 0, 1]
    grid = {"scale": [0.5, 2.0, 3.0]}
    expected = jaxmc.sweep(experiment, KEY, 3, grid)["total"]
    for _ in range(2):  # the second call finds both formats
        table = jaxmc.sweep(experiment, KEY, 3, grid, out=out)
        np.testing.assert_allclose(table["total"], expected, rtol=1e-5)
        np.testing.assert_array_equal(table["total"][[0, 1, 3, 4]], saved["total"])
    assert files.items() < read_files(out).items()
    np.testing.assert_array_equal(jaxmc.Table.load(out)["total"], table["total"])


@pytest.mark.parametrize("name", saved_runs.EXPERIMENTS)
def test_version_1_directory_of_other_experiment_is_refused(released_directory, name):
    files = read_files(out := released_directory / name)
    with pytest.raises(ValueError, match="different experiment"):
        jaxmc.sweep(saved_runs.EXPERIMENTS[name](shift=1), KEY, 3, saved_runs.GRID, out=out)
    assert read_files(out) == files


def test_version_accepts_unrepeatable_version_1_rows(released_directory):
    out, counter = released_directory / "callback", itertools.count()
    saved = jaxmc.Table.load(out)["total"]

    def experiment(key, scale):
        return {"total": io_callback(lambda: np.float32(next(counter)), SCALAR)}

    table = jaxmc.sweep(experiment, KEY, 3, saved_runs.GRID, out=out, version="a")
    np.testing.assert_array_equal(table["total"][[0, 1, 3, 4]], saved)
