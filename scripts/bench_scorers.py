"""Time the scorers of feature subsets against cross_val_score, and compare their scores.

Run each part on one idle core:  taskset -c 0 python -m scripts.bench_scorers device
Give `workers` two. `device` reads the colon table; see scripts/common/selection_tasks.py.
"""

import functools
import statistics
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import jaxmc
from scripts.common.measurement import print_header, print_row, run_selected_benchmark, time_call
from scripts.common.selection_tasks import load_table

REPEATS = 3
MODELS = {
    "ridge": RidgeClassifier(),
    "LDA": LinearDiscriminantAnalysis(),
    "logistic": LogisticRegression(),
    "k-NN": KNeighborsClassifier(),
}


def draw_masks(columns: int, fraction: float, batch: int) -> np.ndarray:
    """A batch to warm up and one for each repeat, of subsets that no cache has seen."""
    return np.random.default_rng(0).random((1 + REPEATS, batch, columns)) < fraction


def score_with_sklearn(model: Any, X: np.ndarray, y: np.ndarray, masks: np.ndarray) -> np.ndarray:
    return np.array([cross_val_score(model, X[:, mask], y, cv=3).mean() for mask in masks])


def bench_device() -> None:
    colon = load_table("colon")
    tables = {
        "breast cancer": (*load_breast_cancer(return_X_y=True), 0.5, list(MODELS)),
        "2,000 x 100": (
            *make_classification(2000, 100, n_informative=10, random_state=0),
            0.3,
            ["ridge", "logistic", "k-NN"],
        ),
        "colon": (colon.drop(columns="target").to_numpy(float), colon["target"], 0.02, ["ridge"]),
    }
    titles = "`cross_val_score`, subsets/s", '`"device"`, ratio', '`"auto"` under `jit`, ratio'
    print_header("Table", "A scaler, then", *titles, "Largest gap, rows", "First call, s")
    for table, (X, y, fraction, names) in tables.items():
        for name in names:
            model = make_pipeline(StandardScaler(), MODELS[name])
            eager = jaxmc.cv_scorer(model, X, y, backend="device")
            jitted = jax.jit(jaxmc.cv_scorer(model, X, y, backend="auto"))
            first, *batches = draw_masks(X.shape[1], fraction, 256)
            cold_seconds, _ = time_call(eager, first)
            time_call(jitted, first)
            rates, max_difference = [], 0.0
            for masks in batches:
                sklearn_seconds, expected = time_call(score_with_sklearn, model, X, y, masks)
                seconds, scores = zip(
                    time_call(eager, masks), time_call(jitted, masks), strict=True
                )
                rates.append([len(masks) / sklearn_seconds, *(sklearn_seconds / np.array(seconds))])
                max_difference = max(
                    max_difference, len(X) * np.abs(np.array(scores) - expected).max()
                )
            medians = (f"{rate:.{int(rate < 10)}f}" for rate in np.median(rates, axis=0))
            print_row(table, name, *medians, f"{max_difference:.0f}", f"{cold_seconds:.1f}")


def bench_host() -> None:
    X, y = load_breast_cancer(return_X_y=True)
    print_header(
        "A scaler, then", "`cross_val_score`, subsets/s", "`cv_scorer`, subsets/s", "Ratio"
    )
    for name, final in MODELS.items():
        model = make_pipeline(StandardScaler(), final)
        scorer = jax.jit(jaxmc.cv_scorer(model, X, y))
        rates = []
        for masks in draw_masks(X.shape[1], 0.5, 256):
            sklearn_seconds, expected = time_call(score_with_sklearn, model, X, y, masks)
            jaxmc_seconds, scores = time_call(scorer, masks)
            np.testing.assert_array_equal(scores, np.float32(expected))
            rates.append(
                (
                    len(masks) / sklearn_seconds,
                    len(masks) / jaxmc_seconds,
                    sklearn_seconds / jaxmc_seconds,
                )
            )
        sklearn_rate, jaxmc_rate, ratio = np.median(rates[1:], axis=0)
        print_row(name, f"{sklearn_rate:.0f}", f"{jaxmc_rate:.0f}", f"{ratio:.2f}")


def bench_workers() -> None:
    X, y = load_breast_cancer(return_X_y=True)
    print_header("Random forest, n_jobs", "Subsets/s")
    for n_jobs in (1, 2):
        forest = RandomForestClassifier(50, random_state=0)
        scorer = jax.jit(jaxmc.cv_scorer(forest, X, y, n_jobs=n_jobs))
        seconds = [time_call(scorer, masks)[0] for masks in draw_masks(X.shape[1], 0.5, 32)]
        print_row(n_jobs, f"{32 / statistics.median(seconds[1:]):.1f}")


def bench_compilation() -> None:
    def compile_search(iterations: int) -> None:
        scorer = jaxmc.cv_scorer(RidgeClassifier(), *load_breast_cancer(return_X_y=True))
        problem = jaxmc.FeatureSubsets(scorer)
        search = functools.partial(jaxmc.stabilized_nrpa, problem=problem, iterations=iterations)
        jax.jit(search).lower(jax.random.key(0)).compile()

    print_header("Iterations", "Tracing and compiling, s")
    for iterations in (10, 1_000, 100_000):
        seconds = []
        for _ in range(REPEATS):
            jax.clear_caches()
            seconds.append(time_call(compile_search, iterations)[0])
        print_row(f"{iterations:,}", f"{statistics.median(seconds):.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        run_selected_benchmark(__doc__, bench_device, bench_host, bench_workers, bench_compilation)
