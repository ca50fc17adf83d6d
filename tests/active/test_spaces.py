"""The spaces and their error measures."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmc

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(8, 4))


@pytest.mark.parametrize("angle", [0.0, 1e-5, 0.7, np.pi])
def test_isotropic_error_is_exact_angle(angle):
    a, b = jnp.array([2.0, 0, 0]), 3 * jnp.array([np.cos(angle), np.sin(angle), 0])
    error = jaxmc.Sphere(3).error(KEY, jaxmc.Linear(), a, b)
    assert error == pytest.approx(angle / np.pi, rel=1e-4)


def test_pool_error_is_disagreement_on_rows():
    a, b = np.ones(4), np.array([1.0, -1, 1, 0])
    error = jaxmc.Pool(X).error(KEY, jaxmc.Linear(), a, b)
    assert 0 < error == np.mean(np.sign(X @ a) != np.sign(X @ b))


def test_custom_space_supplies_candidates():
    @jax.tree_util.register_pytree_node_class
    class Cube(jaxmc.active.Space):
        def __init__(self, offset):
            self.offset, self.dim = offset, 2

        def draw(self, key, count):
            return self.offset + jax.random.uniform(key, (count, 2))

        def candidates(self, key, labelled):
            return jaxmc.active.Candidates(self.draw(key, 8), jnp.full(8, -1), jnp.int32(8))

        def tree_flatten(self):
            return [self.offset], None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    query = jaxmc.RandomSampling().query(KEY, Cube(5.0))
    assert query.index == -1 and (np.floor(query.instance) == 5).all()
    assert (np.floor(jaxmc.ActiveLearner(Cube(5.0), walks=1).ask(2)) == 5).all()


def test_pool_accepts_large_integers_floats_and_booleans():
    table = pd.DataFrame({"time": [5 * 10**9], "size": pd.array([0.5]), "is_red": [True]})
    np.testing.assert_array_equal(jaxmc.RandomSampling().query(KEY, table).instance, [5e9, 0.5, 1])
