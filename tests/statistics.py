"""Comparisons whose tolerance is the Monte-Carlo standard error."""

import numpy as np


def mean_and_error(groups):
    """The mean of independent groups on the first axis, and its standard error."""
    groups = np.asarray(groups, float)
    return groups.mean(axis=0), groups.std(axis=0, ddof=1) / np.sqrt(len(groups))


def assert_mean(groups, expected):
    mean, error = mean_and_error(groups)
    np.testing.assert_array_less(np.abs(mean - expected), 4.5 * error + 1e-9)


def assert_same_mean(ours, theirs):
    (a, a_error), (b, b_error) = mean_and_error(ours), mean_and_error(theirs)
    np.testing.assert_array_less(np.abs(a - b), 4.5 * np.hypot(a_error, b_error) + 1e-9)


def assert_uniform(values):
    """`[chains, draws]` values are uniform on [0, 1], in the tails too."""
    levels = np.array([0.002, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.998])
    assert_mean((np.asarray(values)[..., None] < levels).mean(axis=1), levels)
