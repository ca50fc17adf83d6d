"""Tables and scikit-learn scores for the device tests. Equal shapes share a compilation."""

import numpy as np
from sklearn.model_selection import cross_val_score

from jaxmc import cv_scorer
from tests.selection.estimators import make_regression

X, Y = make_regression(rows=120)

BINARY_Y, MULTICLASS_Y = Y > 0, np.array(["low", "middle", "high"])[np.digitize(Y, [-1.2, 1.2])]

WIDE, WIDE_Y = make_regression(rows=36, columns=150)

MASKS = np.random.default_rng(1).random((6, 12)) < np.linspace(0.3, 1, 6)[:, None]


def compute_expected(model, table, y, masks, cv=3, **params):
    scores = (cross_val_score(model, table[:, mask], y, cv=cv, **params) for mask in masks)
    return np.array([score.mean() for score in scores])


def assert_matches(model, table, y, masks=MASKS, backend="device", atol=1e-3, **params):
    scorer = cv_scorer(model, table, y, backend=backend, **params)
    assert scorer.backend == "device", scorer.reason
    np.testing.assert_allclose(
        scorer(masks), compute_expected(model, table, y, masks, **params), 0, atol
    )
