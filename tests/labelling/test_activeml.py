"""`BAALStrategy` against scikit-activeml's interface."""

import numpy as np
from skactiveml.classifier import SklearnClassifier

import jaxmc
from jaxmc.labelling.activeml import BAALStrategy
from tests.labelling.pools import ROWS, make_blobs

X, Y = make_blobs(3)


def test_strategy_and_classifier_run_in_query_loop():
    known, strategy = np.full(ROWS, np.nan), BAALStrategy(walks=1, random_state=0)
    for _ in range(3):
        asked = strategy.query(X, known, batch_size=2)
        known[asked] = Y[asked]
    model = SklearnClassifier(jaxmc.BayesPointClassifier(), classes=[0, 1, 2]).fit(X, known)
    assert np.isfinite(known).sum() == 6 and model.score(X, Y) > 0.98


def test_candidates_and_utilities_follow_interface():
    known = np.where(np.arange(ROWS) < 3, np.array(["a", "b", "c"])[Y], "?")
    strategy = BAALStrategy(walks=1, missing_label="?", random_state=0)
    asked, utilities = strategy.query(X, known, [5, 6, 7], batch_size=2, return_utilities=True)
    np.testing.assert_array_equal(np.nanargmax(utilities, axis=1), asked)
    assert np.flatnonzero(np.isfinite(utilities[0])).tolist() == [5, 6, 7]
    assert np.isnan(utilities[1, asked[0]])

    others = np.vstack([np.repeat(X[:1], 9, axis=0), [-0.5, 0]])
    asked, utilities = strategy.query(X[:-10], known[:-10], others, return_utilities=True)
    assert (asked, utilities.shape) == (9, (1, 10))
