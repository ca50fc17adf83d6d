"""Plots of results. Each function draws on the axes `ax`, or on new ones, and returns them."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        "jaxmc.plot needs Matplotlib. Install jaxmc's plot extra, or run: pip install matplotlib",
        name="matplotlib",
    )

from jaxmc.plot.geometry import ray_paths
from jaxmc.plot.results import (
    keep_probabilities,
    learning_curves,
    score_against_size,
    search_progress,
    search_tree,
)

__all__ = [
    "keep_probabilities",
    "learning_curves",
    "ray_paths",
    "score_against_size",
    "search_progress",
    "search_tree",
]
