"""Host-scored selection on a local Dask cluster, through joblib."""

import os

import jax
import joblib
import numpy as np
import pytest
from distributed import Client
from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB

import jaxmc

X, y = load_wine(return_X_y=True)


@pytest.fixture(scope="module")
def worker_ids():
    """The process ids of the workers."""
    params = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(
        n_workers=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **params
    ) as client:
        yield set(client.run(os.getpid).values())


def test_sweep_callback_uses_dask_workers(worker_ids):
    # The score of a subset is the id of the process that fitted it.
    scorer = jaxmc.cv_scorer(GaussianNB(), X, y, scoring=lambda *_: os.getpid())

    def experiment(key):
        return {"process": scorer(jax.random.bernoulli(key, shape=(16, 13)))}

    with joblib.parallel_config(backend="dask"):
        table = jaxmc.sweep(experiment, jax.random.key(0), seeds=2)
    assert set(table["process"].ravel().tolist()) == worker_ids


def test_selector_result_is_unchanged_on_dask(worker_ids):
    def fit():
        return jaxmc.NRPASelector(GaussianNB(), rounds=1, iterations=2, playouts=8).fit(X, y)

    with joblib.parallel_config(backend="dask"):
        distributed = fit()
    local = fit()
    np.testing.assert_array_equal(distributed.support_, local.support_)
    assert distributed.best_score_ == local.best_score_
