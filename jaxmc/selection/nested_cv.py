"""Nested cross-validation: the held-out score of selecting and fitting, and its stability."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from sklearn.utils import check_random_state
from tqdm import tqdm

from jaxmc._validation import as_count
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.selector import NRPASelector
from jaxmc.selection.tables import take_rows


@dataclasses.dataclass(frozen=True)
class NestedEstimate:
    """The result of `nested_estimate`: one fit per key on the training rows of each outer fold."""

    scores: np.ndarray  # [folds, keys] on the outer test rows
    supports: np.ndarray  # [folds, keys, columns] bool

    @property
    def score(self) -> float:
        """The mean of `scores`, which estimates the score on new rows."""
        return float(self.scores.mean())

    @property
    def standard_error(self) -> float:
        """The standard error over folds. It tends to be too small, as they share training rows."""
        means = self.scores.mean(axis=1)
        return float(means.std(ddof=1) / np.sqrt(len(means))) if len(means) > 1 else np.nan

    @property
    def frequencies(self) -> np.ndarray:
        """`[columns]` the fraction of the fits that kept each column."""
        return self.supports.mean(axis=(0, 1))


def nested_estimate(
    selector: NRPASelector,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    cv: Any = None,
    keys: int = 1,
    **params: Any,
) -> NestedEstimate:
    """Cross-validate selecting and then fitting. `selector` is not modified.

    Args:
        selector: The selector, which is cloned for each fit.
        X, y, groups, params: As in `NRPASelector.fit`.
        cv: The outer folds. The default is the selector's splitter, or 5 if it has a number.
        keys: The number of seeds with which to select on each fold.

    Returns:
        The `[folds, keys]` test scores and the `[folds, keys, columns]` supports.
    """
    if not isinstance(selector, NRPASelector):
        raise TypeError(
            f"selector must be an NRPASelector; got a {type(selector).__name__}. For a pipeline "
            "that holds one, use cross_val_score."
        )
    if isinstance(selector.cv, Iterable | PredefinedSplit):
        raise ValueError(
            "The selector's cv lists rows of the whole table, so it cannot split a part of it. "
            "Give it a number or a splitter."
        )
    if cv is None:
        cv = selector.cv if hasattr(selector.cv, "split") else 5
    outer = CrossValidation(selector.estimator, X, y, cv, selector.scoring, groups, params)
    outer = outer.with_weighted_metric()
    seeds = check_random_state(selector.random_state).randint(
        2**31 - 1, size=as_count("keys", keys)
    )
    scores = np.zeros((len(outer.folds), keys))
    supports = np.zeros((*scores.shape, outer.X.shape[1]), bool)
    for fold, key in tqdm(
        list(np.ndindex(scores.shape)), "Outer fits", disable=not selector.progress
    ):
        train, test = outer.folds[fold]
        inner = clone(selector).set_params(random_state=seeds[key], checkpoint=None, progress=False)
        metadata = outer.take_params(params | {"groups": groups}, train)
        inner.fit(take_rows(outer.X, train), take_rows(outer.y, train), **metadata)
        supports[fold, key] = inner.support_
        scores[fold, key] = outer.score_model(inner.estimator_, inner.support_, test)
    return NestedEstimate(scores, supports)
