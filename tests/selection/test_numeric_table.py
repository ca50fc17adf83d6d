import numpy as np
import pytest
import scipy.sparse

from jaxmc.selection import numeric_table
from jaxmc.selection.numeric_table import NumericTable

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(120, 6)) * (GENERATOR.random((120, 6)) < 0.5)
Y = X[:, 0] + GENERATOR.normal(size=120)
WEIGHTS = GENERATOR.integers(0, 4, 120)


@pytest.mark.parametrize("convert", [lambda X: X + 1e8, scipy.sparse.csr_array])
def test_weighted_correlations_equal_those_of_repeated_rows(monkeypatch, convert):
    monkeypatch.setattr(numeric_table, "MAX_BLOCK_CELLS", 50)
    table = NumericTable(convert(X), Y, False, WEIGHTS)
    expected = np.corrcoef(np.repeat(np.c_[X, Y], WEIGHTS, axis=0).T)
    np.testing.assert_allclose(table.compute_gram(np.arange(6)), expected[:-1, :-1], atol=1e-6)
    np.testing.assert_allclose(table.moments[0], expected[-1, :-1], atol=1e-6)


def test_constant_and_missing_cells_become_zero():
    columns = np.c_[
        np.full(120, 0.1), np.where(X[:, 0] == 0, np.nan, X[:, 0]), np.full(120, np.inf)
    ]
    cells = NumericTable(columns, Y, False).standardize(slice(None), np.arange(3))
    np.testing.assert_array_equal(cells != 0, (X[:, :1] != 0) & np.array([[False, True, False]]))


def test_column_with_one_value_indicates_missing_cells():
    table = NumericTable(np.where(X > 0, 7.0, np.nan), Y, False)
    expected = np.corrcoef((X <= 0).T, Y)[-1, :-1]
    np.testing.assert_allclose(table.moments[0], expected)


def test_row_sample_keeps_class_proportions():
    labels = np.arange(120) < 30
    rows = NumericTable(X, labels, True).sample_rows(40, np.random.default_rng(0))
    assert labels[rows].sum() == 10


def test_row_sample_keeps_rare_class_and_skips_zero_weights():
    labels = np.arange(120) < 4
    rows = NumericTable(X, labels, True, np.arange(120) % 2).sample_rows(
        10, np.random.default_rng(0)
    )
    assert len(rows) == 10 and (rows % 2 == 1).all() and labels[rows].any()


def test_text_column_is_target_encoded_without_leakage():
    identifiers = [f"row {index}" for index in range(len(X))]
    table = np.column_stack([identifiers, np.where(X[:, 0] > 0, "up", "down")])
    correlations = NumericTable(table, X[:, 0] > 0, True).squared_correlations
    assert correlations[0] < 0.1 < 0.9 < correlations[1]


def test_missing_dates_count_as_nan():
    dates = (1000 * X[:, 0]).astype("datetime64[D]")
    dates[:3] = np.datetime64("NaT", "D")
    assert NumericTable(dates[:, None], X[:, 0], False).squared_correlations[0] > 0.9
