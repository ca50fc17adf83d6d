"""Axes, colors and text escaping shared by all plots."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's palette, which is distinguishable with color blindness.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9")
BLUE, RED = COLORS[:2]
BLACK, GRAY, FILL_COLOR = "#222222", "#b4bac1", "#eef2f6"
# `escape_text` assumes these options, so they override the user's rcParams.
_TEXT_OPTIONS: dict[str, Any] = {"parse_math": True, "usetex": False}


def prepare_axes(ax: Axes | None, height: float = 4.0) -> Axes:
    """Return `ax`, or if it is `None` the axes of a new figure of `height` inches."""
    if ax is None:
        from matplotlib import pyplot  # not at the top, as pyplot has global state

        ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, or None; got a {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_text(text: Any, max_length: int = 32) -> str:
    """Return `text` as one literal line, with its middle elided to fit `max_length`."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
    if len(escaped) > max_length:
        escaped = f"{escaped[: max_length // 2]}…{escaped[1 - max_length // 2 :]}"
    # A legend omits a label that starts with an underscore.
    return " " * escaped.startswith("_") + escaped.replace("$", r"\$")


def set_row_labels(ax: Axes, positions: Iterable[float], names: Iterable[str]) -> None:
    """Label the y ticks at `positions` with `names`, which come from `escape_text`."""
    ax.set_yticks(list(positions), list(names), fontsize="small", **_TEXT_OPTIONS)
    ax.tick_params(axis="y", length=0)


def set_integer_axis(axis: Axis, label: str) -> None:
    """Label `axis`, and restrict its ticks to integers."""
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axis.set_label_text(label)


def add_legend(ax: Axes, location: str = "best") -> None:
    """Add a legend of the labelled artists, at a Matplotlib `location` or `"above"` the axes."""
    options: dict[str, Any] = {"loc": location, "framealpha": 0.85, "edgecolor": "none"}
    if location == "above":
        options = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 4, "frameon": False}
        options |= {"borderaxespad": 0, "columnspacing": 1.2, "handlelength": 1.2}
    for text in ax.legend(fontsize="small", handletextpad=0.5, **options).get_texts():
        text.set(**_TEXT_OPTIONS)
