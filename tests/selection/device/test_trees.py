"""The boosted trees, against scikit-learn's on the same bins."""

import jax
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold

from jaxmc.selection.device import trees
from jaxmc.selection.device.folds import ColumnSlots

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(600, 6))
Y = X[:, 1] * (X[:, 4] > 0) + X[:, 2] ** 2 + 0.3 * GENERATOR.normal(size=600)
WEIGHTS = GENERATOR.integers(1, 4, 600) / 2
SPLITS = list(KFold(3).split(X))


@jax.jit
def score_columns(folds, mask):
    return folds.score_slots(ColumnSlots.from_mask(mask, 4))


@pytest.mark.parametrize("classify", [False, True])
def test_score_matches_sklearn_boosting(classify):
    y, config, mask = Y > 1 if classify else Y, trees.CONFIG, np.isin(np.arange(6), [1, 2, 4])
    folds = trees.build_tree_folds(X, y if classify else y[:, None], WEIGHTS, SPLITS, classify)
    model = (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(
        learning_rate=config.learning_rate,
        max_iter=config.tree_count,
        max_depth=config.depth,
        min_samples_leaf=1,
        l2_regularization=config.penalty_rows / (4 if classify else 1),
    )
    bins, predictions = np.asarray(folds.bins).T[:, mask], np.zeros(600)
    for train, test in SPLITS:
        model.fit(bins[train], y[train], sample_weight=WEIGHTS[train] / WEIGHTS.mean())
        predict = (lambda rows: model.predict_proba(rows)[:, 1]) if classify else model.predict
        predictions[test] = predict(bins[test])
    # scikit-learn does not split a node whose best split has no gain.
    expected = np.average((predictions - y) ** 2, weights=WEIGHTS)
    assert -score_columns(folds, mask) == pytest.approx(expected, rel=0.1)


def test_three_classes_need_both_of_their_columns():
    labels = np.where(X[:, 0] > 0.5, 2, X[:, 3] > 0)
    folds = trees.build_tree_folds(X, labels, np.ones(600), SPLITS, True)
    both, one = (-score_columns(folds, np.isin(np.arange(6), c)) for c in ([0, 3], [0, 1]))
    assert both < 0.05 and one == pytest.approx(np.mean(labels < 2) / 2, rel=0.3)


@pytest.mark.parametrize("function", [trees.sum_by_scatter, trees.sum_by_product])
def test_left_sums_match_loop(function):
    generator = np.random.default_rng(1)
    bins, nodes = generator.integers(0, 32, (2, 50)), generator.integers(0, 4, 50)
    statistics, expected = generator.normal(size=(3, 50)), np.zeros((3, 4, 2, 32))
    for column, row in np.ndindex(bins.shape):
        expected[:, nodes[row], column, bins[column, row] :] += statistics[:, row, None]
    actual = jax.jit(function, static_argnums=3)(bins, statistics, nodes, 4)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
