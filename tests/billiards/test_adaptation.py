"""The warm-up: its bias, its failures, and the effect of preconditioning."""

import jax
import numpy as np
import pytest

import jaxmc
from jaxmc import Polytope, Status
from jaxmc.billiards.sampler import sample_without_rounding
from tests.billiards.bodies import make_wedge
from tests.statistics import assert_mean

KEY = jax.random.key(0)


def test_first_draw_is_unbiased():
    points = jaxmc.billiard(KEY, make_wedge(0.02), rays=4096, draws=1).points[:, 0]
    assert_mean(points**2, [0.5, 0.5 * 0.02**2 / 3, 0.25, 0.25])


@pytest.mark.optimised
def test_first_draw_is_unbiased_with_several_blocks_of_rays():
    simplex = Polytope(A_eq=np.ones((1, 20)), b_eq=[1], bounds=(0, None))
    points = np.asarray(jaxmc.billiard(KEY, simplex, rays=20_001, draws=1).points)
    assert points.shape == (20_001, 1, 20)
    assert_mean(np.sum(points[:, 0] ** 2, axis=1), 2 / 21)


def test_low_max_bounces_gives_too_thin():
    with pytest.warns(UserWarning, match="max_bounces"):
        samples = jaxmc.billiard(KEY, jaxmc.Polytope(bounds=[(0, 1)] * 20), draws=8, max_bounces=1)
    assert samples.status == jaxmc.Status.TOO_THIN and np.isnan(samples.points).all()


def test_thin_body_exceeds_max_bounces_without_preconditioning():
    body = make_wedge(1e-5)
    samples = sample_without_rounding(KEY, body, rays=32, draws=4)
    # `billiard` samples this body with under 10 bounces per trajectory.
    assert samples.status == Status.TOO_THIN
