"""The best subset of each size, among those that the user's estimator has cross-validated."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from jaxmc.selection.cached_scorer import CachedScorer
from jaxmc.selection.objective import CONFIG, LossScale, Objective


class Finalist(NamedTuple):
    """A subset, its value under the objective, and its score under the user's metric."""

    value: float
    fit: float  # `value` before the correction for a search
    score: float
    smooth_score: float  # minus the Brier score where that replaces accuracy, or else `score`
    mask: np.ndarray  # [groups]


@dataclasses.dataclass(eq=False)
class Finalists:
    """Cross-validates subsets, and keeps the best of each size.

    Attributes:
        scorer: The user's estimator, metric and folds.
        objective: Compares subsets. With None, the score does.
        chance_score: The score of a constant prediction, or NaN.
        best_ranked: The finalist of highest fit, among those that no search chose.
        by_size: The finalist of highest smooth score for each number of columns.
    """

    scorer: CachedScorer
    objective: Objective | None
    chance_score: float
    best_ranked: Finalist | None = None
    by_size: dict[int, Finalist] = dataclasses.field(default_factory=dict)
    _best_by_value: Finalist | None = None
    _uses_brier: bool = False
    _loss_scale: LossScale | None = None

    @property
    def best(self) -> Finalist | None:
        """The first finalist of highest value, unless `best_ranked` has a clearly higher fit.

        Where many columns each help a little, no single one gains as much as its correction.
        """
        best, ranked = self._best_by_value, self.best_ranked
        is_ranked_better = best and ranked and ranked.fit > best.fit + CONFIG.min_ranked_margin
        return ranked if is_ranked_better else best

    def list_by_value(self) -> list[Finalist]:
        """Return `best`, then the finalists of the other sizes by decreasing value."""
        if self.best is None:
            return []
        others = self.by_size.keys() - {self.best.mask @ self.scorer.groups.widths}
        return [self.best, *sorted(map(self.by_size.__getitem__, others), key=lambda f: -f.value)]

    def add_subsets(
        self, masks: np.ndarray, is_searched: Any = True, ignore_limits: bool = False
    ) -> np.ndarray:
        """Return the `[batch]` values of `[batch, groups]` masks, or minus infinity if unscored."""
        scores, _, brier_scores = self.scorer.evaluate(masks, ignore_limits).T
        is_valid = scores > -np.inf
        values = fits = smooth_scores = scores
        if self.objective is not None and is_valid.any():
            if self._loss_scale is None:
                self._uses_brier = bool(np.isfinite(brier_scores[is_valid]).all())
                self._loss_scale = self._get_loss_scale(scores[is_valid][:1])
            smooth_scores = np.where(is_valid, brier_scores if self._uses_brier else scores, np.nan)
            fits = self.objective.compute_fits(
                self._loss_scale.compute_losses(smooth_scores), masks
            )
            values = fits - self.objective.compute_corrections(masks)
        values = np.where(is_valid & ~np.isnan(values), values, -np.inf)
        sizes = (masks @ self.scorer.groups.widths).tolist()
        for index in np.flatnonzero(values > -np.inf):
            finalist = Finalist(
                values[index], fits[index], scores[index], smooth_scores[index], masks[index].copy()
            )
            if finalist.smooth_score > self.by_size.setdefault(sizes[index], finalist).smooth_score:
                self.by_size[sizes[index]] = finalist
            if self._best_by_value is None or finalist.value > self._best_by_value.value:
                self._best_by_value = finalist
            has_best_fit = self.best_ranked is None or finalist.fit > self.best_ranked.fit
            if has_best_fit and not np.broadcast_to(is_searched, len(masks))[index]:
                self.best_ranked = finalist
        return values

    def _get_loss_scale(self, scores: np.ndarray) -> LossScale:
        if self._uses_brier:
            return LossScale(0.0)
        if callable(self.scorer.backend):  # a user's JAX function has its own metric
            return LossScale.from_metric(None, scores)
        estimator, scoring = self.scorer.validation.estimator, self.scorer.validation.scoring
        if scoring is None and (is_classifier(estimator) or is_regressor(estimator)):
            return LossScale(1.0)
        return LossScale.from_metric(
            scoring, scores, self.chance_score if is_regressor(estimator) else np.nan
        )
