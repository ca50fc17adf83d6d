"""Look-ahead ratings, against brute force on tiny pools."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.active.config import LOOKAHEAD_CONFIG
from jaxmc.active.families import Candidates
from jaxmc.active.linear_lookahead import LinearLookahead, LookaheadProposer
from tests.active.pools import compute_expected_error, sample_pool_and_members

KEY = jax.random.key(0)
SEEDS = st.integers(0, 10**6)


def compute_gibbs_error(votes):
    return (votes[:, None] != votes[None]).mean()


@jax.jit
def build_model(pool, members):
    return LinearLookahead.from_members(
        KEY, members, None, Candidates(pool, jnp.arange(9), 9), False
    )


compute_gains = jax.jit(LinearLookahead.compute_gains)


@given(SEEDS)
def test_last_gain_equals_decrease_in_disagreement(seed):
    pool, members, votes = sample_pool_and_members(seed)
    model = build_model(pool, members)
    expected = [
        compute_expected_error(votes, row, compute_gibbs_error) / compute_gibbs_error(votes)
        for row in model.shortlist
    ]
    np.testing.assert_allclose(np.exp(-2 * compute_gains(model, 1)), expected, atol=1e-4)


@given(SEEDS)
def test_proposer_rates_within_the_cell_of_its_path(seed):
    pool, members, votes = sample_pool_and_members(seed)
    model, votes = build_model(pool, members), votes[: LOOKAHEAD_CONFIG.tree_members]
    first = int(model.shortlist[0])
    answer = int(votes[:, first].mean() > 0.5)
    cell = votes[votes[:, first] == answer]
    rows, gains = jax.jit(LookaheadProposer.rate_candidates)(
        LookaheadProposer(model, jnp.zeros(9), 2), 1, jnp.array([first, -1]), jnp.array([answer, 0])
    )
    expected = [compute_expected_error(cell, row, compute_gibbs_error) for row in rows]
    np.testing.assert_allclose(np.exp(-2 * gains), expected / compute_gibbs_error(cell), atol=2e-3)
