"""One call of every public entry point. Each takes a scale, 1 or 10, and gives `call(seed)`.

A docstring says what the usual size is, and its first figure is the one that grows.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmc

Call = Callable[[int], Any]
key = jax.random.key


def _make_table(seed: int, rows: int, columns: int = 50) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(seed).normal(size=(rows, columns + 1))
    return X[:, :-1], np.where(X[:, :5].sum(axis=1) + X[:, -1] > 0, 1, -1)


def _make_model() -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression()


def _make_tsptw(seed: int, nodes: int) -> jaxmc.Problem:
    positions = np.random.default_rng(seed).random((nodes, 2))
    travel = np.linalg.norm(positions[:, None] - positions[None], axis=2)
    return jaxmc.problems.TSPTW(travel, [[0, nodes / 3]] * nodes)


def _make_labelled_pool(seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = _make_table(seed, rows, 20)
    return X, np.where(np.arange(rows) < 20, y, 0)


def _run_command(seed: int, rows: int, *arguments: str, standard_input: str = "") -> None:
    X, y = _make_table(seed, rows)
    with tempfile.TemporaryDirectory() as directory:
        names = ",".join([*(f"x{i}" for i in range(X.shape[1])), "y"])
        np.savetxt(
            path := Path(directory, "t.csv"), np.c_[X, y], "%.6g", ",", header=names, comments=""
        )
        command = [Path(sys.executable).with_name("jaxmc"), arguments[0], path, *arguments[1:]]
        subprocess.run(command, input=standard_input, text=True, capture_output=True, check=True)


def nmcs(scale: int) -> Call:
    """20 nodes, level 1"""
    return lambda seed: jaxmc.nmcs(key(seed), _make_tsptw(seed, 20 * scale), level=1)


def nrpa(scale: int) -> Call:
    """20 nodes, 900 playouts"""
    return lambda seed: jaxmc.nrpa(key(seed), _make_tsptw(seed, 20 * scale), iterations=30)


def stabilized_nrpa(scale: int) -> Call:
    """20 nodes, 3,200 playouts"""
    return lambda seed: jaxmc.stabilized_nrpa(key(seed), _make_tsptw(seed, 20 * scale))


def solve(scale: int) -> Call:
    """20 nodes, 48,000 playouts"""
    return lambda seed: jaxmc.solve(
        key(seed), _make_tsptw(seed, 20 * scale), None, max_playouts=48_000
    )


def check_problem(scale: int) -> Call:
    """20 nodes"""
    return lambda seed: jaxmc.check_problem(_make_tsptw(seed, 20 * scale))


def _make_scoring_call(scale: int, backend: str) -> Call:
    masks = np.random.default_rng(0).random((64, 50)) < 0.5
    return lambda seed: jaxmc.cv_scorer(
        _make_model(), *_make_table(seed, 1000 * scale), backend=backend
    )(masks)


def cv_scorer_on_the_host(scale: int) -> Call:
    """1,000 x 50, 64 subsets"""
    return _make_scoring_call(scale, "host")


def cv_scorer_on_the_device(scale: int) -> Call:
    """1,000 x 50, 64 subsets"""
    return _make_scoring_call(scale, "device")


def selection_prior(scale: int) -> Call:
    """1,000 x 50"""

    def call(seed: int) -> Any:
        X, y = _make_table(seed, 1000 * scale)
        return jaxmc.selection_prior(
            key(seed), jaxmc.cv_scorer(_make_model(), X, y, backend="auto"), X, y
        )

    return call


def NRPASelector(scale: int) -> Call:
    """1,000 x 50"""
    return lambda seed: jaxmc.NRPASelector(_make_model()).fit(*_make_table(seed, 1000 * scale))


def nested_estimate(scale: int) -> Call:
    """1,000 x 50"""
    return lambda seed: jaxmc.nested_estimate(
        jaxmc.NRPASelector(_make_model()), *_make_table(seed, 1000 * scale)
    )


def billiard_in_a_Polytope(scale: int) -> Call:
    """200 walls in 20 dimensions"""
    walls = 200 * scale
    return lambda seed: jaxmc.billiard(
        key(seed), jaxmc.Polytope(_make_table(seed, walls, 20)[0], np.ones(walls))
    )


def _make_version_space(seed: int, labels: int) -> Any:
    return jaxmc.VersionSpace(*_make_table(seed, labels, 20), noise=0.3)


def billiard_in_a_VersionSpace(scale: int) -> Call:
    """30 noisy labels in 20 dimensions"""
    return lambda seed: jaxmc.billiard(key(seed), _make_version_space(seed, 30 * scale))


def billiard_in_a_Region(scale: int) -> Call:
    """5 dimensions, a ball"""
    ball = jaxmc.Region(lambda x: 1 - jnp.sum(x**2), np.zeros(5 * scale))
    return lambda seed: jaxmc.billiard(key(seed), ball)


def rejection(scale: int) -> Call:
    """1,000 draws, 8 labels"""
    return lambda seed: jaxmc.rejection(key(seed), _make_version_space(seed, 8), draws=1000 * scale)


def bayes_point(scale: int) -> Call:
    """30 noisy labels in 20 dimensions"""
    return lambda seed: jaxmc.bayes_point(key(seed), _make_version_space(seed, 30 * scale))


def _make_query_call(scale: int, strategy: Callable[..., Any]) -> Call:
    instance = strategy(family=jaxmc.Linear(noise=0.3))
    return lambda seed: instance.query(key(seed), *_make_labelled_pool(seed, 2000 * scale), 10)


def BAAL(scale: int) -> Call:
    """2,000 x 20, one query"""
    return _make_query_call(scale, jaxmc.BAAL)


def ExpectedErrorReduction(scale: int) -> Call:
    """2,000 x 20, one query"""
    return _make_query_call(scale, jaxmc.ExpectedErrorReduction)


def QueryByCommittee(scale: int) -> Call:
    """2,000 x 20, one query"""
    return _make_query_call(scale, jaxmc.QueryByCommittee)


def MarginSampling(scale: int) -> Call:
    """2,000 x 20, one query"""
    return _make_query_call(scale, jaxmc.MarginSampling)


def simulate(scale: int) -> Call:
    """2,000 x 20, 20 labels by BAAL"""
    strategy = jaxmc.BAAL(family=jaxmc.Linear(noise=0.3))
    return lambda seed: jaxmc.simulate(
        key(seed), strategy, *_make_table(seed, 2000 * scale, 20), 20
    )


def ActiveLearner(scale: int) -> Call:
    """2,000 x 50, 20 labels, then predict"""

    def call(seed: int) -> Any:
        X, y = _make_table(seed, 2000 * scale)
        learner = jaxmc.ActiveLearner(X)
        for _ in range(20):
            learner.tell(asked := learner.ask(), y[asked])
        return learner.predict(X)

    return call


def BayesPointClassifier(scale: int) -> Call:
    """100 x 50, fit and predict"""
    rows = 100 * scale
    return lambda seed: (
        jaxmc.BayesPointClassifier().fit(*_make_table(seed, rows)).predict(_make_table(9, rows)[0])
    )


def sweep(scale: int) -> Call:
    """1,000 seeds of a cheap experiment"""

    def experiment(key: jax.Array) -> dict[str, jax.Array]:
        return {"mean": jax.random.normal(key, 1000).mean()}

    return lambda seed: jaxmc.sweep(experiment, key(seed), 1000 * scale, progress=False)


def plot(scale: int) -> Call:
    """100 learning curves, to a PNG"""

    def call(seed: int) -> None:
        with tempfile.TemporaryFile() as file:
            jaxmc.plot.learning_curves(_make_table(seed, 100 * scale)[0]).figure.savefig(file)

    return call


def jaxmc_select(scale: int) -> Call:
    """1,000 x 50"""
    return lambda seed: _run_command(seed, 1000 * scale, "select", "--target", "y")


def jaxmc_label(scale: int) -> Call:
    """2,000 x 50, ten answers"""
    return lambda seed: _run_command(
        seed, 2000 * scale, "label", "--ignore", "y", standard_input="a\nb\n" * 5
    )
