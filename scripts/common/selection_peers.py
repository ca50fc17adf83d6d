"""Other selectors. Each maps a task, and a size if it takes one, to the mask that it keeps."""

import itertools
import json
import pathlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import cross_val_score

from scripts.common.selection_tasks import SEEDS, SIZES, TABLES, Task, load_limited_task

CACHE_DIRECTORY = pathlib.Path(".peers")
RIDGE_PENALTY = 0.1


def run_cached(peer: Callable[..., np.ndarray], task: Task, *arguments: Any) -> np.ndarray:
    """Return the mask of `peer`, cached on disk because some take minutes."""
    path = CACHE_DIRECTORY / f"{peer.__name__}, {task.name}, {arguments}.json"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        path.write_text(json.dumps(peer(task, *arguments).tolist()))
    return np.array(json.loads(path.read_text()))


def as_mask(task: Task, columns: Any) -> np.ndarray:
    return np.isin(np.arange(task.X.shape[1]), columns)


def compute_cv_score(task: Task, mask: np.ndarray) -> float:
    return cross_val_score(task.model, task.X[:, mask], task.y, cv=3).mean()


def sort_by_importance(task: Task, columns: np.ndarray) -> np.ndarray:
    """Return `columns`, sorted by the model's coefficients or by the total gain of its splits."""
    model = clone(task.model).fit(task.X[:, columns], task.y)
    if hasattr(model, "booster_"):
        importances = model.booster_.feature_importance("gain")
    else:
        importances = np.linalg.norm(np.atleast_2d(model.coef_), axis=0)
    return columns[np.argsort(-importances, kind="stable")]


def select_top_k(task: Task, size: int) -> np.ndarray:
    return as_mask(task, sort_by_importance(task, np.arange(task.X.shape[1]))[:size])


def eliminate_recursively(task: Task, size: int) -> np.ndarray:
    """Drop 30% of the columns per step down to 16, and then one per step."""
    columns = np.arange(task.X.shape[1])
    while (count := len(columns)) > size:
        count = max(16, size, int(0.7 * count)) if count > 16 else count - 1
        columns = np.sort(sort_by_importance(task, columns)[:count])
    return as_mask(task, columns)


class LeastSquares:
    """The explained sum of squares of ridge regression, with one-hot targets for classes."""

    def __init__(self, task: Task) -> None:
        targets = np.eye(task.y.max() + 1)[task.y] if is_classifier(task.model) else task.y[:, None]
        self.gram = task.X.T @ task.X + RIDGE_PENALTY * np.eye(task.X.shape[1])
        self.moments = task.X.T @ (targets - targets.mean(axis=0))

    def compute_gains(self, columns: list[int]) -> np.ndarray:
        """Return how much each column would add to `columns`."""
        rows = self.gram[columns]
        coefficients = np.linalg.solve(rows[:, columns], rows)
        variances = np.diag(self.gram) - np.sum(rows * coefficients, axis=0)
        covariances = self.moments - coefficients.T @ self.moments[columns]
        gains = np.sum(covariances**2, axis=1) / np.maximum(variances, 1e-9)
        gains[columns] = -1
        return gains

    def explain(self, subsets: np.ndarray) -> np.ndarray:
        """Return the explained sum of squares of each of the `[count, size]` subsets."""
        grams, moments = self.gram[subsets[:, :, None], subsets[:, None]], self.moments[subsets]
        return np.sum(moments * np.linalg.solve(grams, moments), axis=(1, 2))

    def select_forward(self, size: int) -> list[int]:
        columns: list[int] = []
        for _ in range(size):
            columns.append(int(self.compute_gains(columns).argmax()))
        return columns


def select_forward(task: Task, size: int) -> np.ndarray:
    return as_mask(task, LeastSquares(task).select_forward(size))


def select_forward_with_swaps(task: Task, size: int) -> np.ndarray:
    """After forward selection, make the best swap of one column until none helps."""
    model = LeastSquares(task)
    columns = model.select_forward(size)
    while True:
        gains = np.array([model.compute_gains(columns[:i] + columns[i + 1 :]) for i in range(size)])
        changes = gains - gains[range(size), columns][:, None]
        if changes.max() < 1e-7:
            return as_mask(task, columns)
        index, column = np.unravel_index(changes.argmax(), changes.shape)
        columns[index] = int(column)


def select_by_abess(task: Task, size: int) -> np.ndarray:
    import abess

    classes = {1: abess.LinearRegression, 2: abess.LogisticRegression}
    class_count = len(set(task.y)) if is_classifier(task.model) else 1
    model = classes.get(class_count, abess.MultinomialRegression)(support_size=[size])
    varying = np.flatnonzero(task.X.std(axis=0) > 0)  # abess refuses a constant column
    weights = model.fit(task.X[:, varying], task.y).coef_.reshape(len(varying), -1)
    return as_mask(task, varying[weights.any(axis=1)])


def select_by_catboost(task: Task, size: int) -> np.ndarray:
    import catboost

    cls = catboost.CatBoostClassifier if is_classifier(task.model) else catboost.CatBoostRegressor
    model = cls(iterations=100, border_count=32, thread_count=1, allow_writing_files=False)
    summary = model.select_features(
        task.X,
        task.y,
        features_for_select=list(range(task.X.shape[1])),
        num_features_to_select=size,
        steps=5,
        train_final_model=False,
        logging_level="Silent",
    )
    return as_mask(task, summary["selected_features"])


def estimate_sequential_seconds(task: Task, size: int, sample_count: int = 3) -> float:
    """Estimate the time of `SequentialFeatureSelector(cv=3)`, by sampling each step's subsets."""
    generator, seconds = np.random.default_rng(0), 0.0
    order = LeastSquares(task).select_forward(size)
    for step in range(size):
        candidates = np.setdiff1d(np.arange(task.X.shape[1]), order[:step])
        start_time = time.perf_counter()
        for column in generator.choice(candidates, sample_count):
            compute_cv_score(task, as_mask(task, [*order[:step], column]))
        seconds += (time.perf_counter() - start_time) * len(candidates) / sample_count
    return seconds


def select_all(task: Task) -> np.ndarray:
    return np.ones(task.X.shape[1], bool)


def rank_by_forest(task: Task) -> np.ndarray:
    forest = ExtraTreesClassifier(300, random_state=task.seed).fit(task.X, task.y)
    return np.argsort(np.argsort(-forest.feature_importances_))


def select_forest_top_k(task: Task) -> np.ndarray:
    ranks = run_cached(rank_by_forest, task)
    sizes = np.unique(np.geomspace(1, len(ranks), 24).round())
    return max((ranks < size for size in sizes), key=lambda mask: compute_cv_score(task, mask))


LIMITED_PEERS = {
    "Top k": select_top_k,
    "Recursive elimination": eliminate_recursively,
    "Forward selection": select_forward,
    "Forward, then swaps": select_forward_with_swaps,
}
# These have no build for Python 3.15.
EXTERNAL_PEERS = {"linear": {"abess": select_by_abess}, "trees": {"CatBoost": select_by_catboost}}

if __name__ == "__main__":
    for family, external_peers in EXTERNAL_PEERS.items():
        axes = external_peers.values(), TABLES[family], SEEDS[family], SIZES[family]
        for peer, table, seed, size in itertools.product(*axes):
            run_cached(peer, load_limited_task(table, family, seed), size)
