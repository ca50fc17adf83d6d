"""The bodies on which billiards are timed, as arguments of `Polytope` or of `VersionSpace`."""

from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

Arguments = dict[str, Any]


def make_cube(dim: int) -> Arguments:
    return {"A": np.vstack([np.eye(dim), -np.eye(dim)]), "b": np.ones(2 * dim)}


def make_simplex(dim: int) -> Arguments:
    return {"A": np.vstack([-np.eye(dim), np.ones(dim)]), "b": np.append(np.zeros(dim), 1)}


def make_random_polytope(seed: int, rows: int, dim: int) -> Arguments:
    A = np.random.default_rng(seed).normal(size=(rows, dim))
    return {"A": A / np.linalg.norm(A, axis=1, keepdims=True), "b": np.ones(rows)}


def make_skinny_box(seed: int, dim: int) -> Arguments:
    axes, sides = stats.ortho_group.rvs(dim, random_state=seed), np.geomspace(1, 100, dim)
    return {"A": np.vstack([axes, -axes]), "b": np.tile(sides / 2, 2)}


def make_version_space(seed: int, rows: int, dim: int) -> Arguments:
    points = np.random.default_rng(seed).normal(size=(1 + rows, dim))
    return {"X": points[1:], "labels": np.sign(points[1:] @ points[0])}


def load_e_coli_core() -> Arguments:
    """The model of Orth, Fleming and Palsson (2010), which COBRApy ships."""
    import cobra

    model = cobra.io.load_model("textbook")
    S, bounds = cobra.util.create_stoichiometric_matrix(model), [r.bounds for r in model.reactions]
    return {"A_eq": S, "b_eq": np.zeros(len(S)), "bounds": np.array(bounds)}


def compute_min_ess(points: np.ndarray, squares: bool = True) -> float:
    """Return the minimum bulk ESS of the coordinates and their squared deviations."""
    series = np.asarray(points, float)
    series = series[..., series.std(axis=(0, 1)) > 1e-7]  # some fluxes are fixed
    if squares:
        series = np.concatenate([series, (series - series.mean(axis=(0, 1))) ** 2], axis=-1)
    return float(array_stats.ess(series, chain_axis=0, draw_axis=1, method="bulk").min())


def build_suite(seed: int) -> dict[str, Arguments]:
    return {
        "Cube, d=10": make_cube(10),
        "Cube, d=100": make_cube(100),
        "Simplex, d=50": make_simplex(50),
        "Random polytope, d=50, 500 walls": make_random_polytope(seed, 500, 50),
        "Skinny rotated box, d=20": make_skinny_box(seed, 20),
        "Version space, d=10, 30 labels": make_version_space(seed, 30, 10),
        "Version space, d=50, 100 labels": make_version_space(seed, 100, 50),
        "E. coli core": load_e_coli_core(),
    }
