"""Plots of billiard trajectories inside the outline of their body."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.ndimage
from matplotlib.axes import Axes

import jaxmc
from jaxmc.plot.style import BLACK, COLORS, FILL_COLOR, prepare_axes

_POINTS_PER_ARC = 16
_MAX_EQUAL_ASPECT_RATIO = 5  # a more elongated plot is stretched to fill the axes
_MAX_VERTICES = 128  # of a polytope's projection; each costs about two linear programs
_GRID_SIZE = 512
_MAX_DOUBLINGS = 16  # of the window in which an outline is searched


def ray_paths(
    corners: Any,
    body: Any = None,
    ax: Axes | None = None,
    *,
    coordinates: tuple[int, int] | None = None,
) -> Axes:
    """Plot each ray's trajectory, from an open marker to a filled one.

    Args:
        corners: `[rays, corners, dim]`, from `jaxmc.billiards.paths`.
        body: The body to outline. A `Polytope` is projected, and a `Region` is outlined if it has
            two dimensions. A `VersionSpace` is shown on a map of the sphere around the rays, and
            outlined if it has two or three dimensions and no noise.
        ax: The axes to draw on and return. By default, those of a new figure.
        coordinates: The indices of the two to show. The default is `(0, 1)`, or that map.
    """
    paths = _as_paths(corners, body)
    dim, is_spherical = paths.shape[-1], isinstance(body, jaxmc.VersionSpace)
    plotted_axes = _as_coordinates((0, 1) if coordinates is None else coordinates, dim)

    ax = prepare_axes(ax, height=5.0)
    paths = _interpolate_arcs(paths) if is_spherical else paths
    if is_spherical and dim > 2 and coordinates is None:
        projected = _draw_sphere_map(ax, paths, body)
    else:
        projected = paths[..., plotted_axes]
        _draw_body(ax, body, paths, plotted_axes)
    line_width = 1.3 if len(projected) <= 16 else 0.7
    for ray, path in enumerate(projected):
        color, (x, y) = COLORS[ray % len(COLORS)], path[[0, -1]].T
        ax.plot(*path.T, color=color, linewidth=line_width, solid_joinstyle="round", zorder=2)
        ax.scatter(
            x, y, s=20 * line_width, c=["white", color], edgecolors=color, lw=line_width, zorder=3
        )
    if max(ax.dataLim.size) < _MAX_EQUAL_ASPECT_RATIO * min(ax.dataLim.size):
        ax.set_aspect("equal")
    return ax


def _draw_body(ax: Axes, body: Any, paths: np.ndarray, plotted_axes: list[int]) -> None:
    dim = paths.shape[-1]
    ax.set_xlabel(f"x[{plotted_axes[0]}]" + f", in the shadow of {dim} dimensions" * (dim > 2))
    ax.set_ylabel(f"x[{plotted_axes[1]}]")
    if isinstance(body, jaxmc.Polytope):
        _draw_polytope_projection(ax, body, plotted_axes)
    elif dim == 2 and isinstance(body, jaxmc.VersionSpace):
        if not body.noise:
            _draw_arc(ax, body, paths[0, 0], plotted_axes)
    elif dim == 2 and body is not None:
        contains = jax.jit(jax.vmap(body.contains))
        _draw_set_outline(
            ax,
            lambda points: contains(points[:, plotted_axes]),
            paths.reshape(-1, 2)[:, plotted_axes],
        )


def _draw_arc(ax: Axes, body: Any, inside: np.ndarray, plotted_axes: list[int]) -> None:
    """Draw a two-dimensional version space: the intersection of one half circle per label."""
    angles = np.angle(_get_wall_normals(body) @ [1, 1j] / (inside @ [1, 1j]))
    angle_range = max(angles - np.pi / 2, default=-np.pi), min(angles + np.pi / 2, default=np.pi)
    arc = (inside @ [1, 1j]) * np.exp(1j * np.linspace(*angle_range, 256))
    points = np.array([arc.real, arc.imag])[plotted_axes]
    ax.plot(*points, color=BLACK, alpha=0.15, linewidth=9, solid_capstyle="butt", zorder=1)


def _draw_sphere_map(ax: Axes, paths: np.ndarray, body: Any) -> np.ndarray:
    """Outline `body`, and return `paths`, in an azimuthal equidistant map about their mean."""
    points = paths.reshape(-1, paths.shape[-1])
    pole = points.sum(axis=0) / np.linalg.norm(points.sum(axis=0))
    tangent_basis = np.linalg.svd(pole[None])[2][1:]
    offsets = points @ tangent_basis.T
    angles = np.arctan2(np.linalg.norm(offsets, axis=1), points @ pole)
    offsets /= np.sinc(angles / np.pi)[:, None]
    principal_axes = np.linalg.eigh(offsets.T @ offsets)[1][:, :-3:-1]
    projected, normals = offsets @ principal_axes, _get_wall_normals(body)

    def contains(map_points: np.ndarray) -> np.ndarray:
        angles = np.linalg.norm(map_points, axis=1, keepdims=True)
        tangents = np.sinc(angles / np.pi) * map_points @ principal_axes.T @ tangent_basis
        weights = np.cos(angles) * pole + tangents
        inside = angles[:, 0] < np.pi
        for normal in normals:
            inside &= weights @ normal >= 0
        return inside

    if len(pole) == 3 and not body.noise:
        _draw_set_outline(ax, contains, projected)
    suffix = f", in the shadow of {len(pole)} dimensions" * (len(pole) > 3)
    ax.set(xlabel=f"Radians from the rays' mean{suffix}", ylabel="Radians")
    return projected.reshape(*paths.shape[:2], 2)


def _get_wall_normals(version_space: Any) -> np.ndarray:
    return np.asarray(version_space.normals, float)[np.asarray(version_space.is_wall)]


def _interpolate_arcs(paths: np.ndarray) -> np.ndarray:
    """Insert points on the great circles that join consecutive vertices of `paths`."""
    fractions = np.arange(_POINTS_PER_ARC)[:, None] / _POINTS_PER_ARC
    chords = (1 - fractions) * paths[:, :-1, None] + fractions * paths[:, 1:, None]
    points = np.hstack([chords.reshape(len(paths), -1, paths.shape[-1]), paths[:, -1:]])
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def _as_paths(corners: Any, body: Any) -> np.ndarray:
    usage = "corners must be the [rays, corners, dim] array that jaxmc.billiards.paths gives"
    try:
        paths = np.asarray(corners, float)
    except (TypeError, ValueError):
        raise TypeError(f"{usage}; got a {type(corners).__name__}.") from None
    if paths.ndim != 3 or not paths.size or min(paths.shape[1:]) < 2:
        raise ValueError(f"{usage}, in two dimensions or more; got shape {paths.shape}.")
    if not np.isfinite(paths).all():
        raise ValueError(
            "corners holds NaN: the run failed. jaxmc.check(state.status) gives the cause."
        )
    if body is not None:
        if not isinstance(body, jaxmc.Polytope | jaxmc.VersionSpace | jaxmc.Body):
            raise TypeError(
                f"body must be a Polytope, VersionSpace or Body; got a {type(body).__name__}."
            )
        dim = len(body.start) if isinstance(body, jaxmc.Body) else body.dim
        if dim != paths.shape[-1]:
            raise ValueError(f"body has {dim} dimensions, but corners has {paths.shape[-1]}.")
    return paths


def _as_coordinates(pair: Any, dim: int) -> list[int]:
    indices = list(pair) if np.ndim(pair) == 1 else []
    valid_indices = {
        index for index in indices if isinstance(index, numbers.Integral) and index in range(dim)
    }
    if not len(indices) == len(valid_indices) == 2:
        raise ValueError(
            f"coordinates must be two different indices, 0 to {dim - 1}; got {pair!r}."
        )
    return indices


def _draw_polytope_projection(ax: Axes, polytope: Any, coordinates: list[int]) -> None:
    """Draw the projection of a `Polytope` onto two `coordinates`."""
    projection = np.eye(polytope.dim)[coordinates]

    def find_support_point(direction: np.ndarray) -> np.ndarray:
        return projection @ polytope.farthest(direction @ projection)

    vertices = [
        find_support_point(direction) for direction in np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    ]
    area, final_edges = np.ptp(vertices, axis=0).prod(), set()
    # In counterclockwise order, split each edge at its support point until none lies outside.
    while len(vertices) < _MAX_VERTICES:
        refined, vertex_count = [], len(vertices)
        for start, end in zip(vertices, [*vertices[1:], vertices[0]], strict=True):
            refined.append(start)
            if (edge := (*start, *end)) not in final_edges:
                outward_normal = np.array([end[1] - start[1], start[0] - end[0]])
                candidate = find_support_point(outward_normal)
                if (candidate - start) @ outward_normal > 1e-5 * area:
                    refined.append(candidate)
                else:
                    final_edges.add(edge)
        if len(vertices := refined) == vertex_count:
            break
    ax.fill(*np.transpose(vertices), facecolor=FILL_COLOR, edgecolor=BLACK, linewidth=1.2, zorder=1)


def _draw_set_outline(ax: Axes, contains: Callable[[np.ndarray], Any], inside: np.ndarray) -> None:
    """Outline the set with the indicator `contains([count, 2])`, around the points `inside`."""
    low, high = inside.min(axis=0), inside.max(axis=0)
    extents = np.where(high > low, high - low, (high - low).max() or 1e-3)
    for doubling in range(_MAX_DOUBLINGS):
        padding = 2**doubling * extents / 2
        grid, mask = _evaluate_on_grid(contains, low - padding, high + padding)
        if mask.sum() == mask[1:-1, 1:-1].sum():  # the set does not touch the border
            break
    interior_points, cell_size = np.vstack([grid[mask], inside]), grid[1, 1] - grid[0, 0]
    margin = 0.04 * np.ptp(interior_points, axis=0) + 2 * cell_size
    grid, mask = _evaluate_on_grid(
        contains, interior_points.min(axis=0) - margin, interior_points.max(axis=0) + margin
    )
    # Smoothing keeps the contour from following the steps of the grid.
    contour_data = *grid.transpose(2, 0, 1), scipy.ndimage.gaussian_filter(mask.astype(float), 1)
    ax.contourf(*contour_data, levels=[0.5, 2], colors=FILL_COLOR, zorder=1)
    ax.contour(*contour_data, levels=[0.5], colors=BLACK, linewidths=1.2, zorder=1)


def _evaluate_on_grid(
    contains: Callable[[np.ndarray], Any], low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID_SIZE).T), axis=-1)
    return grid, np.asarray(contains(grid.reshape(-1, 2))).reshape(_GRID_SIZE, _GRID_SIZE)
