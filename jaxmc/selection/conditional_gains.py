"""Screening for columns that help only beside others: forward selection, then all pairs."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.stats

from jaxmc.selection.numeric_table import MAX_BLOCK_CELLS, NumericTable

MAX_COLUMNS = 8192  # of a wider table, those of highest priority
MAX_CELLS = 2**22  # the rows of a larger table are subsampled,
MIN_ROWS = 1000  # but to no fewer than this


@dataclasses.dataclass(frozen=True)
class PairConfig:
    """The constants of the screening. All are heuristic."""

    false_positive_rate: float = 0.01  # over all the columns, or over all the pairs
    max_outputs: int = 4  # principal components of the residuals, to which pairs are compared
    min_variance: float = 1e-4  # of a column, given the others, in float32


CONFIG = PairConfig()


class ConditionalGains(NamedTuple):
    """`[columns]` fractions of the outputs' variance. A pair's gain is zero unless significant."""

    forward_order: np.ndarray  # [steps] the columns that forward selection adds
    peak_gains: np.ndarray  # each column's largest gain at any step of it
    suppressor_gains: np.ndarray  # of the best linear pair, beyond the two columns' own gains
    interaction_gains: np.ndarray  # of the best product with another column
    has_signal: bool  # whether any column or pair is significant


def compute_conditional_gains(
    table: NumericTable,
    columns: np.ndarray,
    step_count: int,
    with_interactions: bool,
    generator: np.random.Generator,
    should_stop: Callable[[], bool],
) -> ConditionalGains:
    """Screen the first `MAX_COLUMNS` of `columns`, with `step_count` steps of forward selection.

    Once `should_stop()`, no further pairs are screened.
    """
    columns = columns[:MAX_COLUMNS]
    rows = table.sample_rows(max(MIN_ROWS, MAX_CELLS // len(columns)), generator)
    weights = table.weights[rows] / table.weights[rows].sum()
    X = table.standardize(rows, columns)
    Z, outputs = _normalize(X, weights), _normalize(table.outputs[rows], weights, axis=None)
    row_count = 1 / np.sum(weights**2)  # the effective number
    order, peak_gains, residuals, has_signal = _select_forward(Z, outputs, step_count, row_count)

    _, scales, directions = np.linalg.svd(residuals, full_matrices=False)
    residuals = residuals @ directions[: CONFIG.max_outputs].T
    # A pair's gain on noise is about chi-squared, in units of the residual variance per row.
    tail = CONFIG.false_positive_rate / len(columns) ** 2
    threshold = scipy.stats.chi2.isf(tail, residuals.shape[1]) * scales[0] ** 2 / row_count
    gains = np.zeros((3, table.X.shape[1]))
    gains[:2, columns] = peak_gains, _screen_suppressors(Z, residuals, should_stop)
    if with_interactions and not should_stop():
        # Ranks bound the products, whose variance would otherwise depend on outliers.
        ranks = _normalize(scipy.stats.rankdata(X, axis=0), weights)
        gains[2, columns] = _screen_products(ranks, residuals, weights, should_stop)
    gains[1:] *= gains[1:] > threshold
    return ConditionalGains(columns[order], *gains, has_signal or bool(gains[1:].any()))  # type: ignore[call-arg]


def _normalize(X: np.ndarray, weights: np.ndarray, axis: int | None = 0) -> np.ndarray:
    """Center and weight the columns, and scale each, or all with `axis=None`, to unit norm."""
    X = (X - weights @ X) * np.sqrt(weights)[:, None]
    norms = np.linalg.norm(X, axis=axis)
    return (X / np.where(norms > 1e-6, norms, np.inf)).astype(np.float32)


def _select_forward(
    Z: np.ndarray, outputs: np.ndarray, step_count: int, row_count: float
) -> tuple[list[int], np.ndarray, np.ndarray, bool]:
    """Return the order, the peak gains, the residuals of the significant steps, and if any is."""
    variances, covariances = np.sum(Z**2, axis=0), outputs.T @ Z
    basis, peak_gains = np.zeros((step_count, len(Z)), np.float32), np.zeros(Z.shape[1])
    quantile = scipy.stats.chi2.isf(CONFIG.false_positive_rate / Z.shape[1], outputs.shape[1])
    order: list[int] = []
    residuals, significant_count = outputs, 0
    for step in range(step_count):
        gains = np.sum(covariances**2, axis=0) / np.maximum(variances, CONFIG.min_variance)
        gains[variances < CONFIG.min_variance] = 0
        if gains[column := int(gains.argmax())] <= 0:
            break
        vector = Z[:, column] - basis[:step].T @ (basis[:step] @ Z[:, column])
        basis[step] = vector = vector / np.linalg.norm(vector)
        # The spectral norm bounds the residuals' variance in every direction.
        if (
            significant_count == step
            and gains[column] * row_count > quantile * np.linalg.norm(residuals, 2) ** 2
        ):
            residuals = residuals - np.outer(vector, vector @ residuals)
            significant_count += 1
        row = vector @ Z
        variances, covariances = variances - row**2, covariances - np.outer(vector @ outputs, row)
        peak_gains = np.maximum(peak_gains, gains)
        order.append(column)
    return order, peak_gains, residuals, significant_count > 0


def _screen_suppressors(
    Z: np.ndarray, residuals: np.ndarray, should_stop: Callable[[], bool]
) -> np.ndarray:
    """Return the maximum over j of `gain({i, j}) - gain(i) - gain(j)` for each column i."""
    covariances = Z.T @ residuals
    gains, maxima = np.sum(covariances**2, axis=1), np.zeros(Z.shape[1])
    for block in _split_columns(Z.shape[1], should_stop):
        r = Z[:, block].T @ Z
        excess = r * (r * (gains[block, None] + gains) - 2 * covariances[block] @ covariances.T)
        variances = 1 - r**2
        excess /= np.where(variances > CONFIG.min_variance, variances, np.inf)
        maxima[block] = excess.max(axis=1)
    return maxima


def _screen_products(
    Z: np.ndarray, residuals: np.ndarray, weights: np.ndarray, should_stop: Callable[[], bool]
) -> np.ndarray:
    """Return the maximum over j of the gain of the product of columns i and j, for each i."""
    scaled = (Z / np.sqrt(weights)[:, None]).astype(np.float32)
    squares, maxima = scaled**2, np.zeros(Z.shape[1])
    # Where the residuals are large on few rows, these weights keep the gain's null distribution.
    row_variances = np.sum(residuals**2, axis=1) / (np.sum(residuals**2) or 1)
    noise_weights = (0.9 * row_variances * weights / weights.mean() + 0.1 * weights)[:, None]
    for block in _split_columns(Z.shape[1], should_stop):
        gains = sum(((Z[:, block] * output[:, None]).T @ scaled) ** 2 for output in residuals.T)
        variances = (squares[:, block] * noise_weights.astype(np.float32)).T @ squares
        maxima[block] = np.max(gains / np.maximum(variances, CONFIG.min_variance), axis=1)
    return maxima


def _split_columns(column_count: int, should_stop: Callable[[], bool]) -> Iterator[slice]:
    width = max(1, MAX_BLOCK_CELLS // column_count)
    blocks = (slice(start, start + width) for start in range(0, column_count, width))
    return itertools.takewhile(lambda _: not should_stop(), blocks)
