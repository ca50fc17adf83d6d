"""Continuous spaces, through `ActiveLearner`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import jaxmc
from jaxmc import ActiveLearner
from tests.labelling.pools import ROWS, compute_error


def test_continuous_queries_approach_boundary():
    def draw(key):
        return jax.random.uniform(key, (2,)) * jnp.array([1000, 0.01])

    def truth(points):
        return np.linalg.norm(points / [1000, 0.01], axis=1) < 0.7

    learner = ActiveLearner(jaxmc.Sampled(draw, candidates=ROWS), classes=[False, True])
    for _ in range(8):
        points = learner.ask(4)
        assert points.shape == (4, 2) and pdist(points).min() > 0
        learner.tell(points, truth(points))
    assert np.median(np.abs(np.linalg.norm(points / [1000, 0.01], axis=1) - 0.7)) < 0.05
    test_points = np.random.default_rng(0).random((500, 2)) * [1000, 0.01]
    assert compute_error(learner, test_points, truth(test_points)) < 0.05
    learner.tell([float(f"{value:.7g}") for value in points[-1]], ~truth(points)[-1])
    assert len(learner.labels) == 32 and learner.labels[-1] != truth(points)[-1]


def draw_in_square(key):
    return jax.random.uniform(key, (2,))


@pytest.mark.parametrize("center", [(0.55, 0.45), (0.2, 0.8), (0.95, 0.1)])
def test_small_region_is_found_and_mapped(center):
    def is_in_disc(points):
        return np.linalg.norm(points - center, axis=1) < 0.18

    learner = ActiveLearner(jaxmc.Sampled(draw_in_square, ROWS), classes=[False, True])
    for _ in range(40):
        learner.tell(points := learner.ask(), is_in_disc(points))
    test_points = np.random.default_rng(0).random((500, 2))
    assert learner.labels[:25].any()
    assert compute_error(learner, test_points, is_in_disc(test_points)) < 0.025


def test_one_observed_class_gives_spread_queries_and_no_confidence():
    learner = ActiveLearner(jaxmc.Sampled(draw_in_square, ROWS), classes=[False, True])
    for _ in range(20):
        learner.tell(learner.ask(), False)
    test_points = np.random.default_rng(0).random((500, 2))
    assert cdist(test_points, learner.labelled).min(axis=1).max() < 0.25
    assert learner.predict_proba(test_points)[:, 1].min() > 0.04
    # All 20 draws miss a region of 10% with a probability of 12%.
    assert learner.estimate_error(return_interval=True)[1][1] > 0.1


@pytest.mark.parametrize("jax_column_count", [0, 1])
def test_numpy_sampler_is_refused(jax_column_count):
    generator = np.random.default_rng(0)

    def draw(key):
        return jnp.append(jax.random.uniform(key, (jax_column_count,)), generator.random(2))

    with pytest.raises(ValueError, match=r"with jax\.random"):
        ActiveLearner(draw)


def test_polytope_and_region_give_feasible_queries():
    simplex = jaxmc.Polytope(A_eq=[[1, 1, 1]], b_eq=[1], bounds=(0, None))
    points = ActiveLearner(simplex, classes=[False, True]).ask(6)
    assert points.min() >= 0 and pdist(points).min() > 0.1
    np.testing.assert_allclose(points.sum(axis=1), 1, atol=1e-5)
    disc = jaxmc.Region(lambda x: 1 - x @ x, np.zeros(2), probes=1)
    points = ActiveLearner(disc, classes=[False, True]).ask(6)
    assert np.linalg.norm(points, axis=1).max() <= 1 and pdist(points).min() > 0.1
