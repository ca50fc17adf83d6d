"""Test the distributions on JAX's default device, and time it against one CPU core.

python -m scripts.accelerator

It needs the core dependencies alone, and exits with 1 if a test fails.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmc
from jaxmc._math import dot
from jaxmc.nested import playout
from scripts.common.measurement import (
    compute_standard_error,
    print_header,
    print_row,
    start_process,
    time_call,
)
from scripts.common.workloads import WORKLOADS, get_breast_cancer_problem

MAX_Z, MAX_ROW_DIFFERENCE = 4.5, 3
LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
ROTATION = stats.ortho_group.rvs(8, random_state=0)  # so that no product is exact


def compare_quantiles(values: jax.Array, quantiles: np.ndarray) -> dict[str, jax.Array]:
    return {"deviation": (values.reshape(-1, 1) < quantiles[None]).mean(axis=0) - LEVELS}


def sample_orthant(key: jax.Array) -> dict[str, jax.Array]:
    """The squared distance to a wall has a beta distribution."""
    points = jaxmc.billiard(key, jaxmc.VersionSpace(ROTATION, np.ones(8)), draws=32).points
    return compare_quantiles(dot(points, ROTATION.T) ** 2, stats.beta.ppf(LEVELS, 0.5, 3.5))


def sample_thin_wedge(key: jax.Array) -> dict[str, jax.Array]:
    """The angle across it is uniform. TF32 could not resolve it."""
    angle, plane = 0.01, ROTATION[:2]
    walls = np.array([[0, 1], [np.sin(angle), -np.cos(angle)]]) @ plane
    points = jaxmc.billiard(key, jaxmc.VersionSpace(walls, np.ones(2)), draws=16).points
    x, y = jnp.moveaxis(dot(points, plane.T), -1, 0)
    return compare_quantiles(jnp.arctan2(y, x), angle * LEVELS)


def sample_simplex(key: jax.Array) -> dict[str, jax.Array]:
    """The minimum of ten fractions, times ten, has a beta distribution."""
    body = jaxmc.Polytope(A_eq=np.ones((1, 10)), b_eq=[1], bounds=(0, None))
    minimum = jaxmc.billiard(key, body, draws=32).points.min(axis=-1)
    return compare_quantiles(10 * minimum, stats.beta.ppf(LEVELS, 1, 9))


def sample_ball(key: jax.Array) -> dict[str, jax.Array]:
    """The volume within a point's radius is uniform."""
    body = jaxmc.Region(lambda x: 1 - jnp.sum(x**2), np.zeros(4))
    points = jaxmc.billiard(key, body, draws=32).points
    return compare_quantiles(jnp.sum(points**2, axis=-1) ** 2, LEVELS)


def sample_noisy_labels(key: jax.Array) -> dict[str, jax.Array]:
    """The billiard's mean is that of rejection sampling."""
    body = jaxmc.VersionSpace(ROTATION[:, :3], np.ones(8), noise=0.3)
    exact = jaxmc.rejection(jax.random.fold_in(key, 1), body, draws=64).weights
    actual = jaxmc.billiard(key, body, draws=32).weights
    return {"deviation": actual.mean(axis=(0, 1)) - exact.mean(axis=0)}


def sample_playouts(key: jax.Array) -> dict[str, jax.Array]:
    """A column's action is drawn with the softmax of its two weights."""
    problem, policy = get_breast_cancer_problem(), np.sin(np.arange(60))
    games = jax.vmap(lambda key: playout(problem, key, policy))(jax.random.split(key, 256))
    return {"deviation": games.moves.mean(axis=0) - jax.nn.softmax(policy.reshape(30, 2))[:, 1]}


def check_distributions() -> bool:
    print_header("Distribution", "Largest z", "Passes")
    passed = []
    for experiment in (
        sample_orthant,
        sample_thin_wedge,
        sample_simplex,
        sample_ball,
        sample_noisy_labels,
        sample_playouts,
    ):
        deviations = jaxmc.sweep(experiment, jax.random.key(0), 64, progress=False).summary(
            "deviation"
        )
        z = np.abs(deviations["mean"] / deviations["error"]).max()
        passed.append(z < MAX_Z)
        print_row(experiment.__name__, f"{z:.1f}", passed[-1])
    return all(passed)


def check_scorers() -> bool:
    print_header("Model", "Largest difference from scikit-learn, rows", "Agrees")
    X, y = load_breast_cancer(return_X_y=True)
    masks, passed = np.random.default_rng(0).random((32, 30)) < 0.5, []
    for final in RidgeClassifier(), LogisticRegression(), KNeighborsClassifier():
        model = make_pipeline(StandardScaler(), final)
        actual = np.asarray(jaxmc.cv_scorer(model, X, y, backend="device")(masks))
        expected = [cross_val_score(model, X[:, mask], y, cv=3).mean() for mask in masks]
        difference = np.round(len(X) * np.abs(actual - expected).max())
        passed.append(difference <= MAX_ROW_DIFFERENCE)
        print_row(type(final).__name__, f"{difference:.0f}", passed[-1])
    return all(passed)


def measure_throughput(
    experiment: Callable[..., dict[str, jax.Array]], root: int, width: int | None, seconds: float
) -> tuple[float, float, np.ndarray]:
    """Return the first call's seconds, the rows per second of later calls, and the values."""
    batch, values = (width or 8) * jax.device_count(), []

    def run(index: int) -> None:
        seeds, key = range(index * batch, (index + 1) * batch), jax.random.key(root)
        table = jaxmc.sweep(experiment, key, seeds, width=width, progress=False)
        jaxmc.check(table["status"])
        values.extend(table["value"])

    cold, start_time = time_call(run, 0)[0], time.perf_counter()
    for index in itertools.count(1):
        run(index)
        if (elapsed_seconds := time.perf_counter() - start_time) > seconds:
            return cold, index * batch / elapsed_seconds, np.array(values)


def check_workloads(width: int | None, seconds: float) -> bool:
    titles = "First batch, s", "Rows/s", "One CPU core, rows/s", "Ratio", "z between them"
    print_header("Workload", *titles, "Agrees")
    passed = []
    with start_process(slice(1), JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1") as on_one_core:
        for experiment in WORKLOADS:
            cold, rate, values = measure_throughput(experiment, 100, width, seconds)
            _, core_rate, core_values = on_one_core(
                measure_throughput, experiment, 101, None, seconds
            )
            error = np.hypot(compute_standard_error(values), compute_standard_error(core_values))
            z = abs(values.mean() - core_values.mean()) / error
            passed.append(z < MAX_Z)
            figures = (f"{figure:.1f}" for figure in (cold, rate, core_rate, rate / core_rate, z))
            print_row(experiment.__name__, *figures, passed[-1])
    return all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = None if jax.default_backend() == "cpu" else 128
    parser.add_argument("--width", type=int, default=default, help="rows per chunk on the device")
    parser.add_argument("--seconds", type=float, default=10, help="for each timing")
    arguments = parser.parse_args()
    print(f"JAX {jax.__version__}, {jax.device_count()} x {jax.devices()[0].device_kind}")
    passed = check_distributions(), check_scorers(), check_workloads(**vars(arguments))
    sys.exit(not all(passed))
