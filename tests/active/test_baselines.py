"""Expected error reduction, against brute force."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmc
from tests.active.pools import compute_expected_error, sample_pool_and_members

KEY = jax.random.key(0)
SEEDS = st.integers(0, 10**6)


def compute_majority_error(votes):
    return np.minimum(votes.mean(axis=0), 1 - votes.mean(axis=0)).mean()


compute_expected_errors = jax.jit(jaxmc.ExpectedErrorReduction().expected_errors)


@given(SEEDS)
def test_expected_errors_match_brute_force(seed):
    pool, members, votes = sample_pool_and_members(seed)
    expected = [compute_expected_error(votes, row, compute_majority_error) for row in range(9)]
    np.testing.assert_allclose(compute_expected_errors(KEY, members, pool), expected, atol=1e-6)


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_expected_error_query_is_optimal_under_exact_draws(noise):
    pool, generator = sample_pool_and_members(1)[0], np.random.default_rng(0)
    prior = generator.normal(size=(200_000, 3))
    answers = prior @ pool.T + noise * generator.normal(size=(200_000, 9)) >= 0
    is_consistent = answers[:, 0] & ~answers[:, 1]
    votes, answers = prior[is_consistent] @ pool.T >= 0, answers[is_consistent]
    errors = [
        sum(
            side.mean() * compute_majority_error(votes[side])
            for side in (column, ~column)
            if side.any()
        )
        for column in answers.T
    ]
    strategy = jaxmc.ExpectedErrorReduction(8192, jaxmc.Linear(noise))
    query = strategy.query(KEY, pool, [1, -1, 0, 0, 0, 0, 0, 0, 0])
    assert errors[query.index] <= min(errors[2:]) + 0.003 < np.median(errors[2:])
