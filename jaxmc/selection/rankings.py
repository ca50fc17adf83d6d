"""Rankings of the columns: by extra trees, and by the estimator's own recursive elimination."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import config_context
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import maxabs_scale
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.feature_groups import FeatureGroups
from jaxmc.selection.numeric_table import NumericTable

# LightGBM counts splits by default, and XGBoost averages their gains.
_TOTAL_GAIN_NAMES = {"lightgbm": "gain", "xgboost": "total_gain"}


@dataclasses.dataclass(frozen=True)
class RankingConfig:
    """The constants of the rankings. All are heuristic."""

    tree_count: int = 200  # per forest
    max_forest_cells: int = 2**20  # the rows of a larger table are subsampled,
    min_forest_rows: int = 2000  # but to no fewer than this
    coarse_retention: float = 0.6  # the fraction of the groups that an elimination step keeps,
    fine_retention: float = 0.8  # and the same once they number at most
    fine_size_ratio: int = 3  # this many times the final count


CONFIG = RankingConfig()


def compute_ranks(relevances: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return each entry's rank, from 0 for the highest. Ties are broken at random."""
    return np.argsort(np.lexsort((generator.random(len(relevances)), -relevances)))


def rank_by_forest(
    table: NumericTable,
    generator: np.random.Generator,
    tree_fraction: float = 1.0,
    should_stop: Callable[[], bool] = lambda: False,
) -> np.ndarray:
    """Return `[columns]` importances from extra trees. Once `should_stop()`, no more are grown."""
    column_count = table.X.shape[1]
    max_rows = max(CONFIG.min_forest_rows, CONFIG.max_forest_cells // max(column_count, 200))
    rows = table.sample_rows(max_rows, generator)
    if len(rows) > CONFIG.min_forest_rows // 2:  # larger trees vary less
        tree_fraction /= 2
    if scipy.sparse.issparse(table.X):
        X = maxabs_scale(table.X[rows])  # trees work in float32
    else:
        X = table.standardize(rows, np.arange(column_count))
    y = (table.outputs if table.labels is None else table.labels)[rows]
    weights = table.weights[rows] * len(table.weights)

    def fit_forest(columns: np.ndarray, **params: Any) -> np.ndarray:
        tree = (ExtraTreeRegressor if table.labels is None else ExtraTreeClassifier)(**params)
        tree_count, seed = (
            int(np.ceil(tree_fraction * CONFIG.tree_count)),
            generator.integers(2**31),
        )
        return compute_forest_importances(
            tree, tree_count, seed, X[:, columns], y, weights, should_stop
        )

    # Irrelevant columns add noise to the first forest, so a second one reranks the top quarter.
    importances = fit_forest(np.arange(column_count), max_features="sqrt")
    if should_stop():
        return importances
    ranks = compute_ranks(importances, generator)
    best = np.flatnonzero(ranks < min(500, max(16, column_count // 4)))
    floor = importances[best].min()
    importances[best] = floor + importances[best].sum() * fit_forest(
        best, max_features=0.3, min_samples_leaf=2
    )
    return importances / (importances.sum() or 1)


def compute_forest_importances(
    tree: Any,
    tree_count: int,
    seed: Any,
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    should_stop: Callable[[], bool] = lambda: False,
) -> np.ndarray:
    """Return the `feature_importances_` of a forest of `tree_count` copies of `tree`.

    scikit-learn's forests give the same values, but cannot stop between trees. They also clone and
    validate each tree, which takes 2.7 times as many Python calls as this loop.
    """
    if scipy.sparse.issparse(X):
        X = X.tocsc().astype(np.float32).sorted_indices()
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    else:
        X = np.asfortranarray(X, np.float32)
    tree.random_state = stream = np.random.RandomState(seed)
    total = np.zeros(X.shape[1])
    with config_context(skip_parameter_validation=True, assume_finite=True):
        for tree_seed in stream.randint(2**31 - 1, size=tree_count):
            stream.seed(tree_seed)
            total += tree.fit(X, y, weights, check_input=False).feature_importances_
            if should_stop():
                break
    return total / (total.sum() or 1)


def has_importances(estimator: Any) -> bool:
    """Return whether the last step of `estimator` will have `feature_importances_`."""
    return hasattr(type(_get_final_step(estimator)), "feature_importances_")


def get_elimination_counts(group_count: int, final_count: int) -> list[int]:
    """Return the number of groups in each fit of `eliminate_recursively`."""
    counts = [group_count]
    while counts[-1] > final_count:
        is_fine = counts[-1] <= CONFIG.fine_size_ratio * final_count
        retention = CONFIG.fine_retention if is_fine else CONFIG.coarse_retention
        counts.append(max(final_count, int(retention * counts[-1])))
    return counts


def eliminate_recursively(
    validation: CrossValidation,
    groups: FeatureGroups,
    priority: np.ndarray,
    counts: list[int],
    rows: np.ndarray,
    should_stop: Callable[[], bool],
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the estimator on `rows` and the top `counts[i]` groups, which each fit reorders.

    Returns:
        The final `[groups]` priority, and the `[columns]` mean importances over the fits. If a fit
        fails, or its importances are not those of the table's columns, the earlier fits decide.
    """
    order: Any = np.lexsort((-priority, ~groups.is_forced))
    total = np.zeros(len(groups.group_ids))
    for count in counts:
        if should_stop():
            break
        mask = groups.to_column_masks(np.isin(np.arange(len(groups)), order[:count]))
        try:
            importances = _get_importances(validation.fit_model(mask, rows))
        except Exception:  # the finalists report the estimator's failures
            break
        if importances.shape != (mask.sum(),) or not importances.sum() > 0:
            break
        total[mask] += importances / importances.sum()
        gains = np.bincount(groups.group_ids[mask], importances, len(groups))[order[:count]]
        order[:count] = order[np.lexsort((-gains, ~groups.is_forced[order[:count]]))]
    return -np.argsort(order), total / (total.sum() or 1)


def _get_importances(model: Any) -> np.ndarray:
    final = _get_final_step(model)
    for cls in type(final).__mro__:
        if name := _TOTAL_GAIN_NAMES.get(cls.__module__.partition(".")[0]):
            final.importance_type = name
    return np.asarray(final.feature_importances_, float)


def _get_final_step(estimator: Any) -> Any:
    return _get_final_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator
