"""Every kernel lowers for CUDA, with no host callback and no product in TF32. This needs no GPU."""

import contextlib
import inspect
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import jaxmc
from jaxmc.selection import proxy_search, rounds

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(60, 4))
SIGNS, CLASSES = np.sign(X[:, 0]), X[:, :3].argmax(axis=1)
KNOWN = np.where(np.arange(60) < 5, SIGNS, 0)
CUBE = jaxmc.Polytope(bounds=[(0, 1)] * 3)


def build_search(algorithm, model, y=CLASSES, backend="device"):
    problem = jaxmc.FeatureSubsets(jaxmc.cv_scorer(model, X, y, backend=backend))
    return lambda key: algorithm(key, problem)


def build_sampler(sampler, noise=0.0):
    return lambda key: sampler(key, jaxmc.VersionSpace(X, SIGNS, noise))


def build_ess(body):
    return lambda key: jaxmc.billiard(key, body).ess


def build_query(strategy, labels=KNOWN):
    return lambda key: strategy.query(key, X, labels, 3)


def build_simulation(space, strategy):
    return lambda key: jaxmc.simulate(key, strategy, space, jaxmc.Halfspace(jnp.ones(4)), 3)


KERNELS = {
    "nrpa FeatureSubsets cv_scorer": lambda: build_search(jaxmc.nrpa, RidgeClassifier()),
    "stabilized_nrpa logistic": lambda: build_search(jaxmc.stabilized_nrpa, LogisticRegression()),
    "neighbours": lambda: build_search(jaxmc.stabilized_nrpa, KNeighborsClassifier()),
    "discriminant": lambda: build_search(jaxmc.stabilized_nrpa, LinearDiscriminantAnalysis()),
    "regression": lambda: build_search(jaxmc.stabilized_nrpa, LinearRegression(), X[:, 0]),
    "nmcs WeakSchur": lambda: lambda key: jaxmc.nmcs(key, jaxmc.problems.WeakSchur(3), level=1),
    "TSPTW": lambda: (
        lambda key: jaxmc.stabilized_nrpa(key, jaxmc.problems.TSPTW(X[:4] ** 2, [[0, 9]] * 4))
    ),
    "billiard VersionSpace": lambda: build_sampler(jaxmc.billiard),
    "Polytope": lambda: build_ess(jaxmc.Polytope(bounds=[(0, 1)] * 3)),
    "Region Body": lambda: (
        lambda key: jaxmc.billiard(key, jaxmc.Region(lambda x: 1 - x**2, [0, 0]))
    ),
    "Moves PolicyRow": lambda: (
        lambda key: jaxmc.problems.WeakSchur(2).moves(jaxmc.problems.WeakSchur(2).root())
    ),
    "paths": lambda: lambda key: jaxmc.billiards.paths(jaxmc.billiards.init(key, CUBE)),
    "rejection in a box": lambda: lambda key: jaxmc.rejection(key, CUBE),
    "bayes_point": lambda: build_sampler(jaxmc.bayes_point, noise=0.3),
    "rejection": lambda: build_sampler(jaxmc.rejection),
    "BAAL simulate Sphere Halfspace": lambda: build_simulation(jaxmc.Sphere(4), jaxmc.BAAL()),
    "BayesPointLearner": lambda: build_query(
        jaxmc.BAAL(64, "committee", learner=jaxmc.BayesPointLearner())
    ),
    "GibbsLearner": lambda: build_query(jaxmc.BAAL(64, "random", learner=jaxmc.GibbsLearner())),
    "OptaxLearner": lambda: build_query(
        jaxmc.BAAL(64, "random", learner=jaxmc.OptaxLearner(optax.adam(0.1)))
    ),
    "Kernel": lambda: build_query(jaxmc.BAAL(family=jaxmc.Kernel(X, classes=3)), np.abs(KNOWN)),
    "ExpectedErrorReduction Linear": lambda: build_query(
        jaxmc.ExpectedErrorReduction(family=jaxmc.Linear(noise=0.3))
    ),
    "MarginSampling Pool": lambda: build_simulation(jaxmc.Pool(X), jaxmc.MarginSampling()),
    "QueryByCommittee": lambda: build_query(jaxmc.QueryByCommittee()),
    "RandomSampling Sampled": lambda: build_simulation(
        jaxmc.Sampled(lambda key: jax.random.normal(key, (4,))), jaxmc.RandomSampling()
    ),
}
NOT_KERNELS = {
    *("ActiveLearner", "BayesPointClassifier", "NRPASelector", "Table", "nested_estimate"),
    *("check", "check_problem", "selection_prior", "solve", "sweep"),
    *("Body", "Problem", "Status"),  # protocols and constants
}


@contextlib.contextmanager
def record_public_calls():
    """Collect the public functions that are called, and the public classes that are built."""
    names, functions = set(), {}
    for name in set(jaxmc.__all__) - NOT_KERNELS:
        value = getattr(jaxmc, name)
        if inspect.isclass(value):
            value = value.__new__ if issubclass(value, tuple) else value.__init__
        functions[id(inspect.unwrap(value).__code__)] = name

    def record(frame, event, _):
        if event == "call" and id(frame.f_code) in functions:
            instance = frame.f_locals.get("self")  # classes may inherit their __init__
            names.add(functions[id(frame.f_code)] if instance is None else type(instance).__name__)

    sys.setprofile(record)
    try:
        yield names
    finally:
        sys.setprofile(None)


def find_tf32_products(kernel):
    """Return the products in the CUDA module that may run in TF32. A host callback raises."""
    flat = jax.jit(lambda key: jax.tree.leaves(kernel(key)))
    lines = jax.export.export(flat, platforms=["cuda"])(KEY).mlir_module().splitlines()
    products = [line for line in lines if re.search(r"stablehlo\.(dot|convolution).*f32>", line)]
    return [line for line in products if line.count("HIGHEST") != 2]


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_lowers_for_cuda_in_full_precision(name):
    assert find_tf32_products(KERNELS[name]()) == []


def test_kernels_use_every_public_name():
    with record_public_calls() as called:
        for build in KERNELS.values():
            jax.eval_shape(lambda key, kernel=build(): jax.tree.leaves(kernel(key)), KEY)  # noqa: B008
    assert set(jaxmc.__all__) - called == NOT_KERNELS


def test_checks_detect_tf32_product_callback_and_unused_name():
    assert len(find_tf32_products(lambda key: jax.random.normal(key, (60,)) @ X)) == 1
    # JAX gives the first message on a machine with CUDA, and the second on one without.
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|lowering platform"):
        find_tf32_products(build_search(jaxmc.nrpa, RidgeClassifier(), backend="host"))
    with record_public_calls() as called:
        jaxmc.Sphere(3)
    assert called == {"Sphere"}


@pytest.mark.parametrize("estimator", [LogisticRegression(), GaussianNB()])
def test_selector_rounds_lower_for_cuda_without_callbacks(estimator, monkeypatch):
    def export_rounds(*arguments):
        lowered = rounds.advance_rounds.trace(*arguments).lower(lowering_platforms=("cuda",))
        raise SystemExit(lowered.as_text())

    monkeypatch.setattr(proxy_search, "advance_rounds", export_rounds)
    with pytest.raises(SystemExit) as stop:
        jaxmc.NRPASelector(estimator, max_features=2).fit(X, CLASSES)
    assert "stablehlo.while" in stop.value.code and "callback" not in stop.value.code
