"""What a fit reports beside its subset: the size path, the ranking and the score of chance."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor

from jaxmc.selection.cached_scorer import CachedScorer
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.feature_groups import FeatureGroups
from jaxmc.selection.objective import LossScale

_SIGNIFICANCE_NATS = 3  # the log of the odds against chance that a result needs; about 5%


class SizePath(NamedTuple):
    """The best subset found of each size, by increasing size. Its scores are optimistic."""

    sizes: np.ndarray  # [sizes] in columns
    supports: np.ndarray  # [sizes, columns] bool
    scores: np.ndarray  # [sizes] scikit-learn's mean over the folds
    standard_errors: np.ndarray  # [sizes] over the folds; NaN with one fold


def build_path(host_scorer: CachedScorer, masks: np.ndarray) -> SizePath:
    """Return the path of those `[sizes, groups]` masks that `host_scorer` scores in its limits."""
    scores, standard_errors, _ = host_scorer.evaluate(masks).T
    sizes = masks @ host_scorer.groups.widths
    order: Any = np.argsort(sizes)
    order = order[scores[order] > -np.inf]
    supports = host_scorer.groups.to_column_masks(masks[order])
    return SizePath(sizes[order], supports, scores[order], standard_errors[order])


def compute_ranking(
    support: np.ndarray, path: SizePath, groups: FeatureGroups, priority: np.ndarray
) -> np.ndarray:
    """Return `[columns]` ranks: 1 if kept, then by the first size on `path`, then by `priority`."""
    first_sizes = np.where(path.supports, path.sizes[:, None], np.inf).min(axis=0, initial=np.inf)
    column_priority = np.where(groups.group_ids >= 0, priority[groups.group_ids], -np.inf)
    order: Any = np.lexsort((-column_priority, first_sizes, ~support))
    return np.maximum(1, np.argsort(order) - support.sum() + 2)


def compute_chance_score(validation: CrossValidation) -> float:
    """Return the score of a constant prediction, or NaN if the metric cannot score one."""
    estimator = validation.estimator
    if not (is_classifier(estimator) or is_regressor(estimator)):
        return np.nan
    dummy = DummyClassifier() if is_classifier(estimator) else DummyRegressor()
    first_column = np.arange(validation.X.shape[1]) == 0
    score = validation.with_estimator(dummy).try_evaluate(first_column, True)[0].score
    return score if np.isfinite(score) else np.nan


def exceeds_chance_score(
    validation: CrossValidation,
    path: SizePath,
    chance_score: float,
    log_subset_counts: np.ndarray,
    has_signal: bool,
) -> bool:
    """Return whether some subset's gain over `chance_score` is more than selection would give.

    On noise, the relative reduction of a loss has a standard deviation of about `1 / sqrt(rows)`,
    and the best of N subsets reaches `sqrt(2 * log(N))` of those. That bound is loose, so any gain
    counts if screening `has_signal`.
    """
    if not (gains := path.scores - chance_score).max() > 0:
        return bool(np.isnan(chance_score))
    row_count = validation.X.shape[0]
    if is_classifier(validation.estimator) and np.ndim(validation.y) == 1:
        majority_count = np.unique(validation.y, return_counts=True)[1].max()
        row_count = min(row_count, 2 * (row_count - majority_count))
    perfect_score = LossScale.from_metric(validation.scoring or "", path.scores).perfect_score
    reductions = np.maximum(gains, 0) / (perfect_score - chance_score)
    evidence = row_count * reductions**2 / 2 - log_subset_counts
    return has_signal or bool(evidence.max() > _SIGNIFICANCE_NATS)
