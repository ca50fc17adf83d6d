"""The limits of `rejection`, and its validation of `box`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmc
from jaxmc import Status, VersionSpace

KEY = jax.random.key(0)


def make_ball(dim):
    return jaxmc.Region(lambda x: 1 - x @ x, np.zeros(dim))


@pytest.mark.parametrize(
    ("dim", "box"),
    [(2, (-1, 0.99)), (2, (0.2, 1)), (2, (-0.5, 0.5)), (2, (-1, [1, 0.9])), (6, (-0.8, 1))],
)
def test_box_that_cuts_the_body_is_refused(dim, box):
    with pytest.raises(ValueError, match="outside box"):
        jaxmc.rejection(KEY, make_ball(dim), draws=1, box=box)


@pytest.mark.parametrize(("start", "draws"), [(0.0, 1), (0.3, 100)])
def test_box_that_cuts_a_small_cap_in_ten_dimensions_is_refused(start, draws):
    ball = jaxmc.Region(lambda x: 1 - x @ x, np.full(10, start))
    with pytest.raises(ValueError, match="outside box"):
        jaxmc.rejection(KEY, ball, draws, box=(-1, [0.95] + [1] * 9))


def test_box_that_omits_a_separate_component_is_refused():
    disks = jaxmc.Region(lambda x: jnp.maximum(1 - x @ x, 0.3 - (x - 3) @ (x - 3)), np.zeros(2))
    with pytest.raises(ValueError, match="outside box"):
        jaxmc.rejection(KEY, disks, box=(-1, 1))


def test_small_box_is_a_status_under_jit():
    samples = jax.jit(lambda high: jaxmc.rejection(KEY, make_ball(2), box=(-1, high)))(0.5)
    assert samples.status == jaxmc.Status.BOX_TOO_SMALL
    assert np.isnan(samples.points).all()


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.7), (5000.1, 5001.3)])
@pytest.mark.optimised
def test_box_equal_to_the_body_is_accepted(low, high):
    cube = jaxmc.Region(lambda x: (x - low, high - x), np.full(3, (low + high) / 2))
    samples = jaxmc.rejection(KEY, cube, box=(low, high))
    assert samples.status == jaxmc.Status.OK
    assert samples.rejected < 0.01


@pytest.mark.parametrize("box", [(1, -1), (-np.inf, 1), (np.zeros(3), 1), (0, 1, 2)])
def test_malformed_box_is_refused(box):
    with pytest.raises(ValueError, match="box must"):
        jaxmc.rejection(KEY, make_ball(2), box=box)


@pytest.mark.parametrize(("max_proposals", "cause"), [(10**8, "max_proposals"), (2**40, "dim")])
def test_oversized_result_is_refused(max_proposals, cause):
    with pytest.raises(ValueError, match=cause):
        jaxmc.rejection(KEY, jaxmc.Polytope(bounds=[(0, 1)] * 3), 10**9, max_proposals)


def test_small_body_gives_too_rare():
    body = VersionSpace([[0, 1], [1e-4, -1]], [1, 1])
    with pytest.warns(UserWarning, match="max_proposals"):
        assert jaxmc.rejection(KEY, body, max_proposals=10_000).status == Status.TOO_RARE
