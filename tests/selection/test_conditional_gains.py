import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from jaxmc.selection.conditional_gains import compute_conditional_gains
from jaxmc.selection.numeric_table import NumericTable


def screen(X, y, step_count=8):
    table = NumericTable(X, y, classify=y.dtype == bool)
    generator, columns = np.random.default_rng(0), np.arange(X.shape[1])
    return compute_conditional_gains(table, columns, step_count, True, generator, lambda: False)


def compute_r2(X, y, columns):
    return LinearRegression().fit(X[:, columns], y).score(X[:, columns], y)


def test_order_is_that_of_forward_selection():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(80, 10)) @ generator.normal(size=(10, 10))
    y, expected = X @ generator.normal(size=10) + generator.normal(size=80), []
    for _ in range(5):
        remaining = set(range(10)) - set(expected)
        expected.append(max(remaining, key=lambda j: compute_r2(X, y, [*expected, j])))
    assert screen(X, y, 5).forward_order.tolist() == expected


def test_suppressor_gain_is_excess_over_single_columns():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(300, 200)), generator.normal(size=300)
    X[:, 150] = 30 * X[:, 20] + y
    gains = screen(X, y).suppressor_gains
    expected = compute_r2(X, y, [20, 150]) - compute_r2(X, y, [20]) - compute_r2(X, y, [150])
    assert np.flatnonzero(gains).tolist() == [20, 150]
    np.testing.assert_allclose(gains[[20, 150]], expected, 1e-2)


def test_interaction_is_found_beneath_main_effect():
    X = np.random.default_rng(0).normal(size=(400, 200))
    gains = screen(X, 10 * X[:, 0] + X[:, 70] * X[:, 130])
    assert np.flatnonzero(gains.interaction_gains).tolist() == [70, 130]


@pytest.mark.parametrize("draw", ["normal", "exponential"])
def test_noise_rarely_has_signal(draw):
    tables = getattr(np.random.default_rng(0), draw)(size=(40, 150, 41))
    assert sum(screen(table[:, 1:], table[:, 0] > 0.5).has_signal for table in tables) <= 4
