"""BAAL as a query strategy of scikit-activeml. It needs the extra, `jaxmc[activeml]`."""

from typing import Any

import numpy as np
from skactiveml.base import SingleAnnotatorPoolQueryStrategy
from skactiveml.utils import MISSING_LABEL, is_labeled

from jaxmc.labelling.learner import ActiveLearner


class BAALStrategy(SingleAnnotatorPoolQueryStrategy):
    """A pool strategy that returns the queries of an `ActiveLearner` with these settings.

    It has a model of its own, so `query` takes no classifier.
    """

    def __init__(
        self,
        budget: int = 50,
        classes: Any = None,
        kernel: Any = "auto",
        noise: float | None = None,
        scale: bool = True,
        walks: int = 1,
        missing_label: Any = MISSING_LABEL,
        random_state: Any = None,
    ) -> None:
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.budget = budget
        self.classes = classes
        self.kernel = kernel
        self.noise = noise
        self.scale = scale
        self.walks = walks

    def query(
        self,
        X: Any,
        y: Any,
        candidates: Any = None,
        batch_size: int = 1,
        return_utilities: bool = False,
    ) -> Any:
        """Return the indices to label. A utility is 1 for the choice, and 0 for other candidates.

        `candidates` is `None` for the unlabelled rows of `X`, indices of such rows, or other rows.
        """
        X, y, candidates, batch_size, return_utilities = self._validate_data(
            X, y, candidates, batch_size, return_utilities
        )
        rows, candidate_indices = self._transform_candidates(
            candidates, X, y, allow_only_unlabeled=True
        )
        labeled_rows, offset = np.flatnonzero(is_labeled(y, self.missing_label_)), 0
        if candidate_indices is None:
            offset, candidate_indices = len(X), len(X) + np.arange(len(rows))
            X = np.vstack([X, rows])

        seed = self.random_state_.randint(2**31 - 1)
        settings = {name: getattr(self, name) for name in ("kernel", "noise", "scale", "walks")}
        learner = ActiveLearner(X, self.budget, self.classes, seed, **settings)
        learner.tell(labeled_rows, y[labeled_rows])
        queries = learner.ask(batch_size, among=candidate_indices) - offset
        if not return_utilities:
            return queries
        utilities = np.full((len(queries), len(X) - offset), np.nan)
        utilities[:, candidate_indices - offset] = 0
        for step, row in enumerate(queries):
            utilities[step, row], utilities[step + 1 :, row] = 1, np.nan
        return queries, utilities
