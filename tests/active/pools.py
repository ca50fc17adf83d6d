"""Small pools, and brute-force errors of a committee on them."""

import numpy as np


def sample_unit_rows(seed, row_count, dim):
    X = np.random.default_rng(seed).normal(size=(row_count, dim))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def sample_pool_and_members(seed):
    """Return a `[9, 3]` pool, `[300, 3]` hypotheses, and their `[300, 9]` votes."""
    generator = np.random.default_rng(seed)
    pool, members = generator.normal(size=(9, 3)), generator.normal(size=(300, 3)) + 0.7
    return np.float32(pool), np.float32(members), members @ pool.T >= 0


def compute_expected_error(votes, row, compute_error):
    """Return the expectation of `compute_error` over the label of `row`."""
    cells = votes[votes[:, row]], votes[~votes[:, row]]
    return sum(len(cell) * compute_error(cell) for cell in cells if len(cell)) / len(votes)
