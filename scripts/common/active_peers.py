"""The peers of `ActiveLearner`. If JAXMC_CACHE names a directory, their results are kept there."""

import os
import warnings
from typing import Any

import joblib
import numpy as np
from scipy.stats import qmc
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import (
    GreedySamplingTarget,
    GreedySamplingX,
    MaxHerding,
    RandomSampling,
    RegressionTreeBasedAL,
    TypiClust,
    UncertaintySampling,
)
from skactiveml.regressor import SklearnRegressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from scripts.common import active_tasks as tasks
from scripts.common.active_tasks import CHECKPOINTS, LABELS, Task

cache_result = joblib.Memory(os.environ.get("JAXMC_CACHE"), verbose=0).cache
CLASSIFIERS = {
    "LR": lambda: LogisticRegression(max_iter=1000),
    "trees": lambda: ExtraTreesClassifier(50, random_state=0),
    "SVC": lambda: SVC(C=10),
}
STRATEGIES = {
    "Random": RandomSampling,
    "Margin": lambda **seed: UncertaintySampling("margin_sampling", **seed),
    "TypiClust": TypiClust,
    "MaxHerding": MaxHerding,
}
warnings.filterwarnings("ignore", module="skactiveml|sklearn")


def make_logistic(task: Task, seed: int) -> SklearnClassifier:
    return SklearnClassifier(CLASSIFIERS["LR"](), classes=task.classes, random_state=seed)


def mask_labels(task: Task, rows: list[int]) -> np.ndarray:
    return np.where(np.isin(np.arange(len(task.y)), rows), task.y, np.nan)


def fit_classifier(name: str, X: np.ndarray, y: np.ndarray) -> Any:
    return (CLASSIFIERS[name]() if len(set(y)) > 1 else DummyClassifier()).fit(X, y)


def score_rows(name: str, task: Task, rows: list[int]) -> list[float]:
    """Return the error of classifier `name` at each checkpoint, if `rows` are labelled in order."""
    models = (fit_classifier(name, task.X[rows[:n]], task.y[rows[:n]]) for n in CHECKPOINTS)
    return [task.compute_error(model.predict(task.X_test)) for model in models]


@cache_result
def run_pool_peers(pool_name: str, seed: int) -> dict[str, list[float]]:
    """Run each classifier on MaxHerding's rows, and on ten of those and then its own margins."""
    task, errors = tasks.load_task(pool_name, seed), {}
    herding = MaxHerding(random_state=seed)
    herded = herding.query(task.X, mask_labels(task, []), batch_size=LABELS).tolist()
    for name in CLASSIFIERS:
        rows = herded[:10]
        while len(rows) < LABELS:
            model = fit_classifier(name, task.X[rows], task.y[rows])
            if isinstance(model, DummyClassifier):
                rows.append(herded[len(rows)])
                continue
            scores = (model.decision_function if name == "SVC" else model.predict_proba)(task.X)
            margins = np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores))[:, -1]
            margins[rows] = np.inf
            rows.append(int(margins.argmin()))
        errors[f"{name}, herding"] = score_rows(name, task, herded)
        errors[f"{name}, margin"] = score_rows(name, task, rows)
    return errors


@cache_result
def run_simulator_peer(name: str, seed: int) -> float:
    """Take Sobol points at first and at every fourth call, and else the most uncertain of 2,000."""
    simulator = (tasks.SIMULATORS | tasks.OTHER_SIMULATORS)[name]
    (passes, test_points), generator = simulator.build_test(), np.random.default_rng(seed)
    sobol = iter(qmc.Sobol(simulator.dim, seed=seed).random(64))
    model = GaussianProcessClassifier(100 * RBF(0.2 * simulator.dim**0.5), optimizer=None)
    X = np.array([next(sobol) for _ in range(8)])
    while len(X) < tasks.CALLS:
        if len(set(passes(X))) < 2 or len(X) % 4 == 0:
            point = next(sobol)
        else:
            points = generator.random((2000, simulator.dim))
            point = points[
                np.abs(model.fit(X, passes(X)).predict_proba(points)[:, 1] - 0.5).argmin()
            ]
        X = np.vstack([X, point])
    if len(set(passes(X))) < 2:
        return 1.0
    return tasks.compute_region_error(
        model.fit(X, passes(X)).predict(test_points), passes(test_points)
    )


@cache_result
def run_greedy_search(pool_name: str, seed: int) -> dict[str, int]:
    """Count the positives that each classifier finds by asking for its most probable one."""
    (X, y, initial), counts = tasks.load_rare_task(pool_name, seed), {}
    for name in ("LR", "trees"):
        rows = list(initial)
        while len(rows) < tasks.RARE_LABELS:
            probabilities = fit_classifier(name, X[rows], y[rows]).predict_proba(X)[:, 1]
            probabilities[rows] = -1
            rows.append(int(probabilities.argmax()))
        counts[name] = int(y[rows[len(initial) :]].sum())
    return counts


@cache_result
def run_regression_peers(pool_name: str, seed: int) -> dict[str, list[float]]:
    """Run scikit-activeml's strategies in batches of five, with a fitted Gaussian process."""
    task, errors = tasks.load_task(pool_name, seed, is_regression=True), {}
    scale = task.X.shape[1] ** 0.5
    kernel = 1.0 * RBF(scale, (scale / 10, scale * 100)) + WhiteKernel(0.1, (1e-4, 1))
    model = GaussianProcessRegressor(kernel, normalize_y=True)
    tree = DecisionTreeRegressor(min_samples_leaf=2, random_state=seed)
    strategies: dict[Any, dict[str, Any]] = {
        RandomSampling: {},
        GreedySamplingX: {},
        GreedySamplingTarget: {"reg": SklearnRegressor(model)},
        RegressionTreeBasedAL: {"reg": SklearnRegressor(tree)},
    }
    for strategy, arguments in strategies.items():
        rows: list[int] = []
        curve = errors[strategy.__name__] = []
        for _ in CHECKPOINTS:
            labels = mask_labels(task, rows)
            batch = strategy(random_state=seed).query(task.X, labels, batch_size=5, **arguments)
            rows += np.ravel(batch).tolist()
            curve.append(
                task.compute_error(model.fit(task.X[rows], task.y[rows]).predict(task.X_test))
            )
    return errors


@cache_result
def run_strategy(name: str, pool_name: str, seed: int) -> float:
    """Return the error of logistic regression on a strategy's rows, averaged over every label."""
    task, strategy = tasks.load_task(pool_name, seed), STRATEGIES[name](random_state=seed)
    model, rows, errors = make_logistic(task, seed), [], []
    arguments = {"clf": make_logistic(task, seed)} if name == "Margin" else {}
    for _ in range(LABELS):
        rows.append(int(strategy.query(task.X, mask_labels(task, rows), **arguments)[0]))
        probabilities = model.fit(task.X[rows], task.y[rows]).predict_proba(task.X_test)
        errors.append(task.compute_error(probabilities.argmax(axis=1)))
    return float(np.mean(errors))
