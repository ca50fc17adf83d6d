"""The proposers of new arms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc.active.arms import CommitteeProposer, propose_candidate
from jaxmc.active.families import Candidates
from tests.active.pools import sample_unit_rows

KEY = jax.random.key(0)


def test_committee_arm_splits_members_consistent_with_path():
    instances, members = sample_unit_rows(1, 40, 4), sample_unit_rows(2, 500, 4)
    candidates = Candidates(jnp.asarray(instances), jnp.arange(40), available=jnp.int32(35))
    proposer = CommitteeProposer.from_members(
        KEY, jaxmc.Linear(), jnp.asarray(members), candidates, min_shortlist_size=1
    )
    votes, generator = members @ instances.T >= 0, np.random.default_rng(0)
    for depth in range(4):
        *path, sibling = generator.choice(35, depth + 1, replace=False)
        answers = votes[0, path]
        committee = votes[(votes[:, path] == answers).all(axis=1)]
        imbalance = np.abs(committee.mean(axis=0) - 0.5)
        imbalance[[*path, sibling, *range(35, 40)]] = np.inf
        padding = [-1] * (4 - depth)
        node = jnp.array(path + padding), jnp.array([*answers.astype(int), *padding])
        chosen, _ = propose_candidate(proposer, 1, *node, jnp.array([sibling]))
        assert imbalance[chosen] == pytest.approx(imbalance.min())
