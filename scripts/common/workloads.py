"""One experiment for each job, to time sweeps and devices. Each gives a `value` and a status."""

import functools

import jax
import jax.numpy as jnp
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmc


def run_billiards(key: jax.Array) -> dict[str, jax.Array]:
    """The spread of 64 x 100 draws from a version space with 100 labels in 50 dimensions."""
    data_key, run_key = jax.random.split(key)
    X = jax.random.normal(data_key, (100, 50))
    samples = jaxmc.billiard(run_key, jaxmc.VersionSpace(X, jnp.sign(X[:, 0])), draws=100)
    return {"value": samples.points.var(axis=(0, 1)).sum(), "status": samples.status}


@functools.cache
def get_breast_cancer_problem() -> jaxmc.FeatureSubsets:
    model = make_pipeline(StandardScaler(), LogisticRegression())
    with jax.ensure_compile_time_eval():
        X, y = load_breast_cancer(return_X_y=True)
        return jaxmc.FeatureSubsets(jaxmc.cv_scorer(model, X, y, backend="device"))


def run_selection(key: jax.Array) -> dict[str, jax.Array]:
    """The best accuracy among 640 subsets, scored on the device."""
    result = jaxmc.stabilized_nrpa(key, get_breast_cancer_problem(), iterations=20, alpha=0.3)
    return {"value": result.score, "status": result.status}


def run_baal(key: jax.Array) -> dict[str, jax.Array]:
    """The error of the default BAAL after 15 labels from a pool of 1,000 in 4 dimensions."""
    data_key, run_key = jax.random.split(key)
    points = jax.random.normal(data_key, (1 + 1000, 4))
    run = jaxmc.simulate(run_key, jaxmc.BAAL(), points[1:], jaxmc.Halfspace(points[0]), 15)
    return {"value": run.errors[-1], "status": run.status}


WORKLOADS = run_billiards, run_selection, run_baal
