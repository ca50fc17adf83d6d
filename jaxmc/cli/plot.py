"""The figure of `jaxmc select --plot`."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure  # not pyplot, which may require a display

from jaxmc import plot
from jaxmc.cli.write import replace_file


def save_plot(selector: Any, source_columns: list[str], path: Path) -> None:
    """`source_columns` names the table column of each input column of the fitted `selector`."""
    figure = Figure(figsize=(12, 7), layout="constrained")
    axes = figure.subplot_mosaic([["kept", "progress"], ["kept", "sizes"]])
    plot.keep_probabilities(_collapse_indicators(selector, source_columns), axes["kept"])
    plot.search_progress(selector, axes["progress"])
    plot.score_against_size(selector, axes["sizes"])
    if len(set(source_columns)) < len(source_columns):
        axes["sizes"].set_xlabel("Columns, counting each indicator")
    with replace_file(path) as file:
        figure.savefig(file, format=path.name[-3:].lower(), dpi=150)


def _collapse_indicators(selector: Any, source_columns: list[str]) -> Any:
    """Return a view with one entry per table column, whose indicators share one decision."""
    indices = {name: index for index, name in enumerate(source_columns)}
    view = copy.copy(selector)
    view.feature_names_in_ = np.array(list(indices), object)
    for attribute in ("support_", "start_probabilities_", "winners_"):
        setattr(view, attribute, getattr(selector, attribute)[..., list(indices.values())])
    return view
