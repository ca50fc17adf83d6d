"""The Gaussian look-ahead model, and the tree search on it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxmc
from jaxmc.gp.acquisition import sample_shortlist
from jaxmc.gp.config import ACQUISITION_CONFIG
from tests.gp.reference import compute_rbf
from tests.statistics import assert_mean

KEY = jax.random.key(0)


def test_shortlist_weights_are_unbiased():
    rows, generator = 3 * ACQUISITION_CONFIG.shortlist_size, np.random.default_rng(0)
    gaps = np.stack([np.zeros(rows), -generator.exponential(size=rows)])
    draw = jax.jit(jax.vmap(lambda key: sample_shortlist(key, np.exp(gaps[1]), rows - 100)))
    chosen, weights = map(np.asarray, draw(jax.random.split(KEY, 200)))
    assert chosen.max() < rows - 100
    assert gaps[1, chosen].mean() > gaps[1].mean() + 0.3
    assert_mean((weights * np.exp(gaps[1, chosen])).sum(axis=1), np.exp(gaps[1, :-100]).mean())


@functools.partial(jax.jit, static_argnames="walks")
def search_for_target(key, pool, labels, walks):
    family = jaxmc.Kernel(pool, compute_rbf, noise=0.05).with_target(1)
    labelled = jaxmc.Labelled(pool[:2], labels, [0, 1]).padded(8)
    return jaxmc.BAAL(walks, family=family).query(key, pool, labelled, 6)


def test_tree_finds_cluster_that_one_walk_misses():
    """One row is a little likelier, but a positive in the cluster would bring five more."""
    cluster = [8, 0] + 0.02 * np.random.default_rng(0).normal(size=(6, 2))
    pool = jnp.asarray(
        np.vstack([[[0, 0], [-20, 0], [0, 2.3], [20, 0], [0, 20], [0, -20]], cluster])
    )
    for key in jax.random.split(KEY, 3):
        greedy, query = (search_for_target(key, pool, jnp.array([1, -1]), n) for n in (1, 256))
        assert greedy.index == 2 and query.index >= 6
        assert query.arms.visits.sum() == 256 and query.tree.parents.max() >= 0
