"""The objective by which subsets of different sizes are compared."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxmc.selection.feature_groups import FeatureGroups, SizeRange


@dataclasses.dataclass(frozen=True)
class ObjectiveConfig:
    """The best of N irrelevant columns gains about `log(N)`, so an optimism of 1 cancels it.

    Neighboring values gave the same held-out errors on the benchmark suites, within their noise.
    """

    limited_optimism: float = 1.0
    unlimited_optimism: float = 1.5  # with a margin for the variance of that gain
    regression_offset: float = 1e-6  # a smaller loss is rounding
    # A classifier's log-likelihood is bounded as its loss nears zero, unlike a Gaussian's.
    classification_offset: float = 0.1
    min_ranked_margin: float = 3.0  # of a ranking's subset over the result, in fit


CONFIG = ObjectiveConfig()


@dataclasses.dataclass(frozen=True)
class Objective:
    """`fit - optimism * log(binomial(groups, size))`, where
    `fit = -rows / 2 * log(loss + offset) - size_penalty * size`.

    The loss is the distance from a perfect score, so its term is a Gaussian log-likelihood. The
    last term corrects for choosing the best of all the subsets of a size.
    """

    groups: FeatureGroups
    row_count: float
    size_penalty: float
    is_classifier: bool

    def compute_fits(self, losses: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return the `[batch]` fits, for the `[batch]` losses of `[batch, groups]` masks."""
        offset = CONFIG.classification_offset if self.is_classifier else CONFIG.regression_offset
        # The tangent extends the logarithm to a score that exceeds the assumed perfect one.
        log_losses = np.log(np.maximum(losses, 0) + offset) + np.minimum(losses, 0) / offset
        return -self.row_count / 2 * log_losses - self.size_penalty * (masks @ self.groups.widths)

    def compute_corrections(self, masks: np.ndarray) -> np.ndarray:
        """Return the `[batch]` terms that are subtracted from the fits."""
        return self._optimism * self.count_log_subsets(masks)

    @functools.cached_property
    def _optimism(self) -> float:
        is_limited = SizeRange.from_groups(self.groups).is_limited
        return CONFIG.limited_optimism if is_limited else CONFIG.unlimited_optimism

    def count_log_subsets(self, masks: np.ndarray) -> np.ndarray:
        """Return the logarithm of the number of subsets with as many free groups as each mask."""
        is_free = ~self.groups.is_forced
        total = is_free.sum()
        counts = np.minimum(np.sum(masks & is_free, axis=-1), total // 2)
        return -np.log1p(total) - scipy.special.betaln(counts + 1, total - counts + 1)


class LossScale(NamedTuple):
    """Converts scores to losses, which do not depend on the units of the target."""

    perfect_score: float
    unit: float = 1.0
    exponent: int = 1

    @classmethod
    def from_metric(
        cls, scoring: Any, scores: np.ndarray, chance_score: float = np.nan
    ) -> "LossScale":
        """Use the metric's name, or else estimate its range from some `scores`.

        A regressor's `chance_score` is the unit of an error, whose perfect score is 0.
        """
        if isinstance(scoring, str):
            is_error, best = scoring.startswith("neg_"), 1.0
        else:
            best = scores.max()
            is_error = getattr(scoring, "_sign", np.sign(best)) <= 0  # as `make_scorer` records it
        if not is_error:
            return cls(1.0 if best <= 1 else 2 * best)
        is_absolute = isinstance(scoring, str) and re.search("root|absolute|max|pinball", scoring)
        return cls(0.0, -chance_score if chance_score < 0 else 1.0, 2 if is_absolute else 1)

    def compute_losses(self, scores: np.ndarray) -> np.ndarray:
        losses = (self.perfect_score - scores) / self.unit
        return np.sign(losses) * np.abs(losses) ** self.exponent
