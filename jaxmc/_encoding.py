"""The numeric encoding of text and missing values, which the commands and the learner share."""

import collections
from collections.abc import Sequence

import numpy as np

MAX_LEVELS = 20  # rarer values of a text column share the all-zero encoding
# Fewer missing values than both of these get no indicator: a model cannot learn from so few.
_MIN_MISSING_COUNT, _MIN_MISSING_FRACTION = 5, 0.1
_MIN_DISTINCT_FRACTION = 0.9
MIN_IDENTIFIER_ROWS = 8  # fewer values are distinct by chance


def encode_levels(cells: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each cell's level index, and the levels by descending frequency."""
    levels = [level for level, _ in collections.Counter(cells).most_common()]
    indices = {level: index for index, level in enumerate(levels)}
    return np.array([indices[cell] for cell in cells]), levels


def get_level_width(level_count: int) -> int:
    """Return the number of matrix columns that encode a text column of `level_count` levels."""
    return 1 if level_count <= 2 else min(level_count, MAX_LEVELS)


def expand_levels(indices: np.ndarray, level_count: int) -> np.ndarray:
    """Return `[rows, width]` indicators of level `indices`. Two levels need only the second's."""
    width = get_level_width(level_count)
    return indices[:, None] == (np.arange(width) if width > 1 else 1)


def needs_indicator(missing_count: int, row_count: int) -> bool:
    """Whether a numeric column gets an indicator of its missing values, besides the median."""
    threshold = min(_MIN_MISSING_COUNT, _MIN_MISSING_FRACTION * row_count)
    return threshold <= missing_count < row_count


def is_mostly_distinct(distinct_count: int, row_count: int) -> bool:
    """Whether a column differs in nearly every row, as an identifier does."""
    return row_count >= MIN_IDENTIFIER_ROWS and distinct_count > _MIN_DISTINCT_FRACTION * row_count
