import numpy as np
import pytest
import scipy.sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.feature_selection import RFE
from sklearn.tree import DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor

from jaxmc.selection import rankings
from jaxmc.selection.cross_validation import CrossValidation
from jaxmc.selection.feature_groups import FeatureGroups
from jaxmc.selection.numeric_table import NumericTable
from jaxmc.selection.rankings import compute_forest_importances, rank_by_forest
from tests.selection.estimators import make_regression

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(120, 12)) * (GENERATOR.random((120, 12)) < 0.5)
WEIGHTS = GENERATOR.random(120)


def test_forest_detects_interaction_and_ignores_zero_weight_rows():
    table = np.random.default_rng(0).normal(size=(400, 8))
    weights = np.arange(400) < 200
    labels = np.where(weights, table[:, 2] * table[:, 6] > 0, table[:, 0] > 0)
    forest = rank_by_forest(
        NumericTable(table + 1e8, labels, True, weights), np.random.default_rng(0)
    )
    assert set(np.argsort(-forest)[:2]) == {2, 6}


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("tree", "forest", "y"),
    [
        (ExtraTreeClassifier, ExtraTreesClassifier, X[:, :3].argmax(axis=1)),
        (ExtraTreeRegressor, ExtraTreesRegressor, X[:, :2]),
    ],
)
def test_importances_match_sklearn_forest(convert, tree, forest, y):
    expected = forest(10, max_features=0.3, random_state=7).fit(convert(X), y, WEIGHTS)
    actual = compute_forest_importances(tree(max_features=0.3), 10, 7, convert(X), y, WEIGHTS)
    np.testing.assert_allclose(actual, expected.feature_importances_, atol=1e-12)


@pytest.mark.parametrize("scale", [1, 1e60])
def test_sparse_table_with_int64_indices_or_large_values_is_ranked(scale):
    table = scipy.sparse.csr_array(scale * X)
    table.indices, table.indptr = table.indices.astype(np.int64), table.indptr.astype(np.int64)
    table = NumericTable(table, X[:, 4] > 0, True)
    assert rank_by_forest(table, np.random.default_rng(0)).argmax() == 4
    assert table.squared_correlations.argmax() == 4


def test_ties_do_not_favor_early_columns():
    generator = np.random.default_rng(0)
    ranks = [rankings.compute_ranks(np.array([1, 1, 2, 1]), generator) for _ in range(400)]
    np.testing.assert_allclose(np.mean(ranks, axis=0), [2, 2, 0, 2], atol=0.15)


def test_elimination_matches_sklearn():
    table, y = make_regression(rows=200)
    tree = DecisionTreeRegressor(max_depth=5, random_state=0)
    validation = CrossValidation(tree, table, y, 3, None, None)
    arguments = FeatureGroups.from_columns(12), np.zeros(12), list(range(12, 2, -1)), np.arange(200)
    priority, importances = rankings.eliminate_recursively(validation, *arguments, lambda: False)
    expected = RFE(tree, n_features_to_select=3).fit(table, y).get_support(indices=True)
    assert set(np.argsort(-priority)[:3]) == set(np.argsort(-importances)[:3]) == set(expected)
