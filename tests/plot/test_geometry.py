"""Outlines against closed forms."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

import jaxmc
from jaxmc import plot

PATHS = np.array([[[0.6, 0.1, 0.3], [0.1, 0.7, 0.2]], [[0.2, 0.6, 0.2], [0.5, 0.4, 0.1]]])


def get_contour_vertices(ax):
    return ax.collections[1].get_paths()[0].vertices


def test_polytope_outline_is_its_projection(ax):
    generator = np.random.default_rng(0)
    corners = generator.normal(size=(40, 3))
    walls = ConvexHull(corners).equations
    body = jaxmc.Polytope(walls[:, :3], -walls[:, 3])
    plot.ray_paths(PATHS, body, ax, coordinates=(2, 0))
    outline, expected = ax.patches[0].get_xy(), ConvexHull(corners[:, [2, 0]])
    x, y = outline.T
    assert (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 == pytest.approx(expected.volume, rel=1e-4)
    assert (outline @ expected.equations[:, :2].T + expected.equations[:, 2] < 1e-4).all()
    np.testing.assert_array_equal([line.get_xydata() for line in ax.lines], PATHS[..., [2, 0]])


def test_degenerate_polytope_outline_is_a_segment(ax):
    plot.ray_paths(PATHS[..., :2], jaxmc.Polytope(A_eq=[[1, 1]], b_eq=[1], bounds=(0, 1)), ax)
    assert {*map(tuple, ax.patches[0].get_xy().round(5).tolist())} == {(0, 1), (1, 0)}


class Ring:
    start, next_wall = (0.75, 0), "not needed for an outline"

    def contains(self, point):
        return (point @ point <= 1) & (point @ point >= 0.25)


def test_ring_outline_extends_beyond_the_paths(ax):
    plot.ray_paths([[[0.6, 0.0], [0.7, 0.1]]], Ring(), ax)
    radii = np.linalg.norm(get_contour_vertices(ax), axis=1)
    assert np.abs(np.abs(radii - 0.75) - 0.25).max() < 0.004
    assert radii.min() < 0.6 and np.ptp(get_contour_vertices(ax), axis=0) == pytest.approx(
        [2, 2], abs=0.01
    )


def test_octant_is_mapped_around_its_center(ax):
    labels = np.array([1, 1, 1, 0])
    body = jaxmc.VersionSpace(np.vstack([np.eye(3), [1, -1, 0]]), labels, mask=labels != 0)
    plot.ray_paths(
        [np.eye(3)[[0, 1, 2, 0]], np.eye(3)[[1, 2, 0, 1]], np.eye(3)[[2, 0, 1, 2]]], body, ax
    )
    edge_angle, vertex_angle = np.arcsin(3**-0.5), np.arccos(3**-0.5)
    for vertices, tolerance in (ax.lines[0].get_xydata(), 1e-6), (get_contour_vertices(ax), 0.01):
        angles = np.linalg.norm(vertices, axis=1)
        assert (angles.min(), angles.max()) == pytest.approx(
            (edge_angle, vertex_angle), abs=tolerance
        )


def test_two_dimensional_version_space_is_an_arc(ax):
    plot.ray_paths(PATHS[..., :2], jaxmc.VersionSpace([[1, 0], [0, -2]], [1, -1]), ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[[0, -1]], np.eye(2), atol=1e-6)


def test_ray_paths_rejects_invalid_arguments(ax):
    square = jaxmc.Polytope(bounds=[(0, 1)] * 2)
    for corners, body, coordinates, error, message in [
        (square, None, None, TypeError, "corners must be"),
        (PATHS[0], None, None, ValueError, r"shape \(2, 3\)"),
        (PATHS * np.nan, None, None, ValueError, "the run failed"),
        (PATHS, "square", None, TypeError, "body must be"),
        (PATHS, square, None, ValueError, "2 dimensions, but corners has 3"),
        (PATHS, None, (1, 1), ValueError, "two different"),
        (PATHS, None, (0, 3), ValueError, "0 to 2"),
    ]:
        with pytest.raises(error, match=message):
            plot.ray_paths(corners, body, ax, coordinates=coordinates)
