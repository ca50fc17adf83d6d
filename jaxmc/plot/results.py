"""Plots of results: feature selections, nested searches, learning curves and BAAL's tree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

import jaxmc
from jaxmc._validation import as_count
from jaxmc.plot.style import (
    BLACK,
    BLUE,
    COLORS,
    GRAY,
    RED,
    add_legend,
    escape_text,
    prepare_axes,
    set_integer_axis,
    set_row_labels,
)

_MAX_LINE_MARKERS = 40
_MAX_SCATTER_POINTS = 5000
_MAX_LINEAR_SIZE_RATIO = 40  # a wider range of subset sizes gets a logarithmic axis
_LINE_STYLES = "-", "--", ":", "-."
_ANSWER_STYLES = {1: ("After +1", "#7d8791"), -1: ("After \N{MINUS SIGN}1", "#d9c3a0")}


def search_progress(selector: Any, ax: Axes | None = None) -> Axes:
    """Plot the score of the current best result against the steps of a search.

    Args:
        selector: A fitted `NRPASelector`, or the result of a nested search. A vmapped result gives
            one line per search, and that of `solve` is plotted against seconds.
        ax: The axes to draw on and return. By default, those of a new figure.
    """
    if hasattr(selector, "history"):
        history, first_step, x_label, y_label = selector.history, 1, "Iteration", "Best score"
        min_span = 0.0
        if np.isnan(history).all():
            jaxmc.check(selector.status)
    else:
        _check_fitted(selector, "a fitted NRPASelector or the result of a nested search")
        history, y_label = selector.history_, "Cross-validated score (optimistic)"
        first_step, x_label = 1, "Update of the result"
        # On a narrower y axis, a change in one row's prediction would look large.
        min_span = 0.02 * abs(selector.best_score_)
    histories = np.asarray(history, float).reshape(-1, np.shape(history)[-1])
    histories = np.where(np.isfinite(histories), histories, np.nan)
    step_count = max(np.flatnonzero(~np.isnan(histories).all(axis=0)), default=0) + 1

    ax, seconds = prepare_axes(ax), getattr(selector, "seconds", None)  # only `solve` has it
    ax.plot(
        first_step + np.arange(step_count) if seconds is None else seconds[:step_count],
        histories[:, :step_count].T,
        color=BLUE,
        drawstyle="steps-post",
        marker="o" if step_count <= _MAX_LINE_MARKERS and len(histories) == 1 else "",
        markersize=4,
        alpha=max(len(histories) ** -0.5, 0.1),
    )
    if np.ptp(limits := ax.get_ylim()) < min_span < np.inf:
        ax.set_ylim(np.mean(limits) - min_span / 2, np.mean(limits) + min_span / 2)
    if seconds is None:
        set_integer_axis(ax.xaxis, x_label)
    else:
        ax.set_xlabel("Seconds")
    ax.set_ylabel(y_label)
    ax.ticklabel_format(axis="y", useOffset=False)
    return ax


def keep_probabilities(selector: Any, ax: Axes | None = None, *, most: int = 25) -> Axes:
    """Plot the fraction of rounds whose winner kept each column, and its initial probability.

    Args:
        selector: A fitted `NRPASelector`.
        ax: The axes to draw on and return. By default, those of a new figure.
        most: The maximum number of columns: the selected ones first, then by that fraction.
    """
    _check_fitted(selector)
    most = as_count("most", most)
    support, start_probabilities = selector.support_, selector.start_probabilities_
    round_count = len(selector.winners_)
    frequencies = selector.winners_.mean(axis=0) if round_count else start_probabilities
    columns = np.lexsort((-start_probabilities, -frequencies, ~support))[:most]
    names = getattr(selector, "feature_names_in_", [f"x{column}" for column in range(len(support))])

    ax, rows = prepare_axes(ax, height=1.4 + 0.18 * len(columns)), np.arange(len(columns))
    for row_mask, color, label in (
        (support[columns], BLUE, "Selected"),
        (~support[columns], GRAY, "Dropped"),
    ):
        if row_mask.any():
            ax.barh(rows[row_mask], frequencies[columns[row_mask]], 0.72, color=color, label=label)
    if round_count:
        (markers,) = ax.plot(
            start_probabilities[columns], rows, "o", color=BLACK, label="Initial probability"
        )
        markers.set(markerfacecolor="white", markersize=4, clip_on=False, zorder=3)
    set_row_labels(ax, rows, (escape_text(names[column]) for column in columns))
    x_label = f"Fraction of {round_count} rounds" if round_count else "Initial probability"
    if len(columns) < len(support):
        x_label += f"\n{len(columns)} of {len(support):,} columns shown; {support.sum():,} selected"
    ax.set(xlim=(0, 1), ylim=(len(columns) - 0.4, -0.6), xlabel=x_label)
    add_legend(ax, "above")
    return ax


def score_against_size(selector: Any, ax: Axes | None = None) -> Axes:
    """Plot the size path with its standard errors, and the other subsets that were scored.

    Args:
        selector: A fitted `NRPASelector`.
        ax: The axes to draw on and return. By default, those of a new figure.
    """
    _check_fitted(selector)
    path, (sizes, scores, _) = selector.path_, selector.trials_
    order = np.lexsort((-scores, sizes))
    subsample = order[:: max(1, -(-len(order) // _MAX_SCATTER_POINTS))]

    ax, selected_count = prepare_axes(ax), selector.support_.sum()
    label = f"{len(sizes):,} subsets tried"
    ax.scatter(
        sizes[subsample], scores[subsample], s=9, c=GRAY, alpha=0.6, linewidths=0, label=label
    )
    ax.plot(path.sizes, path.scores, "o-", color=BLUE, markersize=3, label="Size path ± 1 SE")
    bounds = path.scores - path.standard_errors, path.scores + path.standard_errors
    ax.fill_between(path.sizes, *bounds, color=BLUE, alpha=0.2, linewidth=0)
    ax.axvline(
        selected_count,
        color=RED,
        linestyle="--",
        linewidth=1.2,
        label=f"Selected: {selected_count:,}",
    )
    set_integer_axis(ax.xaxis, "Columns")
    if path.sizes[-1] > _MAX_LINEAR_SIZE_RATIO * path.sizes[0]:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_ylabel("Cross-validated score (optimistic)")
    add_legend(ax, "above")
    return ax


def _check_fitted(selector: Any, expected: str = "a fitted NRPASelector") -> None:
    if not isinstance(selector, jaxmc.NRPASelector):
        raise TypeError(f"selector must be {expected}; got a {type(selector).__name__}.")
    if not hasattr(selector, "support_"):
        raise ValueError("selector is not fitted. Call selector.fit(X, y) first.")


def learning_curves(runs: Any, ax: Axes | None = None, *, output: str = "errors") -> Axes:
    """Plot the mean error, with one standard error, against the number of labels asked.

    Args:
        runs: A result of `simulate`, vmapped or not, or its errors as `[runs, labels]`; a dict of
            those by name; or the `Table` of a sweep, which has a curve for each grid point.
        ax: The axes to draw on and return. By default, those of a new figure.
        output: The column of a `Table` that holds the errors.

    A curve ends where the first of its runs failed, and the legend counts the failures.
    """
    if isinstance(runs, jaxmc.Table):
        named_runs = _group_by_grid_point(runs, output)
    else:
        named_runs = list(runs.items()) if isinstance(runs, Mapping) else [("", runs)]
    if not named_runs:
        raise ValueError("runs is empty: there are no runs to draw.")
    curves = [(escape_text(name, max_length=48), _as_errors(run)) for name, run in named_runs]

    ax = prepare_axes(ax)
    for index, (name, errors) in enumerate(curves, start=len(ax.lines)):
        label_counts, mean = 1 + np.arange(errors.shape[1]), errors.mean(axis=0)
        if failure_count := np.isnan(errors).any(axis=1).sum():
            name = f"{name} ({failure_count} of {len(errors)} runs failed)"
        style_index, color_index = divmod(index, len(COLORS))
        style: dict[str, Any] = {
            "linestyle": _LINE_STYLES[style_index % len(_LINE_STYLES)],
            "marker": "o" * (len(label_counts) == 1),
        }
        ax.plot(label_counts, mean, color=COLORS[color_index], label=name, **style)
        if len(errors) > 1:
            standard_error = errors.std(axis=0, ddof=1) / np.sqrt(len(errors))
            band = mean - standard_error, mean + standard_error
            ax.fill_between(label_counts, *band, color=COLORS[color_index], alpha=0.18, linewidth=0)
    set_integer_axis(ax.xaxis, "Labels asked")
    ax.set_ylabel("Mean error ± standard error" if ax.collections else "Error")
    if ax.get_legend_handles_labels()[1]:
        add_legend(ax)
    return ax


def _group_by_grid_point(table: Any, output: str) -> list[tuple[str, Any]]:
    """Return each grid point's `output` rows, named by the settings that vary in the grid."""
    if "seed" not in table:
        raise ValueError("runs has no 'seed' column. Give the table of a sweep, not its summary.")
    rows = table[output]
    settings = list(table)[: list(table).index("seed")]
    points: dict[tuple[str, ...], list[np.ndarray]] = {}
    for row, errors in enumerate(rows):
        points.setdefault(tuple(str(table[name][row]) for name in settings), []).append(errors)
    if any(np.ndim(point_errors[0]) != 1 for point_errors in points.values()):
        raise ValueError(
            f"Each row of {output!r} must hold one error per label, as run.errors does."
        )
    varying_indices = [
        index for index in range(len(settings)) if len({point[index] for point in points}) > 1
    ]

    def format_name(point: tuple[str, ...]) -> str:
        if len(varying_indices) == 1 and table[settings[varying_indices[0]]].dtype.kind == "U":
            return point[varying_indices[0]]
        return ", ".join(f"{settings[index]}={point[index]}" for index in varying_indices)

    return [(format_name(point), point_errors) for point, point_errors in points.items()]


def _as_errors(run: Any) -> np.ndarray:
    usage = "runs must be a result of simulate, [runs, labels] errors, a dict of those, or a Table"
    try:
        errors = np.asarray(getattr(run, "errors", run), float)
    except (TypeError, ValueError):
        raise TypeError(f"{usage}; got a {type(run).__name__}.") from None
    if errors.ndim not in (1, 2) or not errors.size:
        raise ValueError(f"{usage}; got errors of shape {errors.shape}.")
    return np.atleast_2d(errors)


def search_tree(query: Any, ax: Axes | None = None, *, most: int = 100) -> Axes:
    """Plot the tree of a `BAAL` query, with visits as widths and mean errors as colors.

    The root is on the left. Its arms are labelled, and the chosen one is red.

    Args:
        query: The result of `BAAL().query`.
        ax: The axes to draw on and return. By default, those of a new figure.
        most: The maximum number of arms, by visits. The root's are all shown, even above it.
    """
    tree = _select_branches(query, most)
    depths, heights = _compute_tree_layout(tree.parents, tree.visits)
    roots = np.flatnonzero(tree.parents < 0)
    is_queried = (tree.instances[roots] == np.asarray(query.instance)).all(axis=1)
    chosen_arm = roots[np.argmax(is_queried & (tree.indices[roots] == int(query.index)))]
    fractions = tree.visits / tree.visits[roots].sum()

    ax = prepare_axes(ax, height=max(4.8, 0.3 * len(roots)))
    positions = np.column_stack([depths, heights])
    starts = np.vstack([positions, [0, heights[roots].mean()]])[tree.parents]
    styles = _ANSWER_STYLES if tree.answers.max() <= 1 else {}  # more classes share one color
    colors = [styles[answer][1] if answer in styles else GRAY for answer in tree.answers]
    colors[chosen_arm] = RED
    edges = LineCollection(
        [*map(_interpolate_edge, starts, positions)],
        colors=colors,
        linewidths=0.3 + 12.0 * fractions**0.7,
    )
    ax.add_collection(edges)
    nodes = ax.scatter(
        depths,
        heights,
        s=10 + 400 * fractions,
        c=tree.errors,
        cmap="viridis_r",
        edgecolors=BLACK,
        linewidths=0.3,
        plotnonfinite=True,
        zorder=3,
    )
    if np.isfinite(tree.errors).any():
        ax.figure.colorbar(nodes, ax=ax, label="Mean error", shrink=0.8, aspect=30)

    set_row_labels(ax, heights[roots], (_format_arm(tree, root) for root in roots.tolist()))
    ax.hlines(heights[roots], 0, 1, GRAY, ":", linewidth=0.7, zorder=0)
    for name, root in zip(ax.get_yticklabels(), roots, strict=True):
        name.set(color=RED if root == chosen_arm else BLACK)
    ax.plot([], [], color=RED, linewidth=3, label="Chosen")
    for answer, (label, color) in styles.items():
        if answer in tree.answers:
            ax.plot([], [], color=color, linewidth=3, label=label)
    set_integer_axis(ax.xaxis, "Labels ahead")
    ax.set(xlim=(0, 1.06 * depths.max()), ylim=(1.02, -0.02))
    ax.spines["left"].set_visible(False)
    add_legend(ax, "above")
    return ax


def _select_branches(query: Any, most: int) -> Any:
    """Return the arms to show as NumPy arrays, with parents before their children."""
    if not isinstance(query, jaxmc.active.Query):
        raise TypeError(f"query must be the result of BAAL().query; got a {type(query).__name__}.")
    most = as_count("most", most)
    if query.arms is None:
        raise ValueError("query.arms is None: its strategy grows no tree. Use jaxmc.BAAL.")
    if np.ndim(query.status):
        raise ValueError(
            f"query is a batch of shape {np.shape(query.status)}. "
            "Select one with jax.tree.map(lambda a: a[0], query)."
        )
    jaxmc.check(query.status)
    zeros = np.zeros(len(query.arms.visits), int)
    fields = [np.asarray(field) for field in query.tree or (*query.arms, zeros - 1, zeros)]
    tree = jaxmc.active.Branches._make(fields)
    is_visited, count = tree.visits > 0, max(most, np.count_nonzero(query.arms.visits))
    return jaxmc.active.Branches._make(field[is_visited][:count] for field in fields)


def _compute_tree_layout(parents: np.ndarray, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each arm's depth, and its height in [0, 1]: the center of its subtree's interval."""
    depths, heights, leaf_counts = np.zeros((3, len(parents)))
    for arm in reversed(range(len(parents))):
        leaf_counts[arm] = max(leaf_counts[parents == arm].sum(), 1)

    def position_children(parent: int, depth: int, top: float, extent: float) -> None:
        children = np.flatnonzero(parents == parent)
        children = children[np.argsort(-visits[children], kind="stable")]
        fractions = leaf_counts[children] / max(leaf_counts[children].sum(), 1)
        if parent < 0:  # reserve space for each tick label
            fractions = (fractions + 1 / len(children)) / 2
        for child, fraction in zip(children.tolist(), fractions, strict=True):
            depths[child], heights[child] = depth, top + extent * fraction / 2
            position_children(child, depth + 1, top, extent * fraction)
            top += extent * fraction

    position_children(-1, 1, 0, 1)
    return depths, heights


def _interpolate_edge(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    fractions = np.linspace(0, 1, 24)
    return start + (end - start) * np.column_stack([fractions, (1 - np.cos(np.pi * fractions)) / 2])


def _format_arm(tree: Any, arm: int) -> str:
    name = f"row {tree.indices[arm]}" if tree.indices[arm] >= 0 else f"arm {arm}"
    error = f", error {tree.errors[arm]:#.4g}" if np.isfinite(tree.errors[arm]) else ""
    return f"{name}: {tree.visits[arm]:,} walk{'s' * int(tree.visits[arm] != 1)}{error}"
