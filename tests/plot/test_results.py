"""The data in each plot of results, against values computed here."""

import importlib
import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib import pyplot
from matplotlib.colors import to_hex
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import jaxmc
from jaxmc import Status, plot
from jaxmc.active import Arms, Branches, Query, Run
from jaxmc.nested import SearchResult, Solution

NAMES = ["$a_1$ and $", "_hidden", "a\nb\x1b[31m", "x" * 100, r"\$\frac{", "plain"]
COLUMN_SCORES, PRIOR_LOGITS = np.array([4.0, 3, -1, 2, -2, -8]), np.array([0, 1, -1, 0.5, -2, 2])

ERRORS = np.random.default_rng(0).random((2, 6, 4))

TREE = Branches(
    instances=np.arange(6.0)[:, None],
    indices=np.array([10, 11, 12, 13, 14, -1]),
    visits=np.array([30, 70, 40, 20, 5, 0]),
    errors=np.array([0.3, 0.2, 0.15, 0.25, 0.1, np.nan]),
    parents=np.array([-1, -1, 1, 1, 2, -1]),
    answers=np.array([0, 0, 1, -1, 1, np.nan]),
)
QUERY = Query(np.ones(1), 11, Status.OK, Arms(*(field[:2] for field in TREE[:4])), tree=TREE)


def fit_selector(column_scores=COLUMN_SCORES, names=NAMES, prior=PRIOR_LOGITS, **settings):
    """Return a selector with an additive score, and each evaluated subset's size and score."""
    evaluations = []

    def sum_column_scores(model, X, _):
        if model.strategy == "mean":
            return -100  # the constant prediction of chance_score_
        evaluations.append((X.shape[1], X.to_numpy()[0].sum()))
        return evaluations[-1][1]

    X = pd.DataFrame(np.tile(column_scores, (8, 1)), columns=names)
    fold = [(np.arange(4), np.arange(4, 8))]
    settings = {"prior": prior, "rounds": 3, "iterations": 4, "playouts": 12} | settings
    selector = jaxmc.NRPASelector(
        DummyRegressor(strategy="median"), fold, sum_column_scores, **settings
    )
    return selector.fit(X, np.arange(8.0)), evaluations


@pytest.fixture(scope="module")
def fitted():
    return fit_selector(mode="maximise", rounds=8)


def get_bars(ax):
    """Return each bar's length and legend label, from top to bottom."""
    bars = [(b.get_y(), b.get_width(), g.get_label()) for g in ax.containers for b in g]
    return [bar[1:] for bar in sorted(bars)]


def test_search_progress_increases_to_the_best_score(fitted, ax):
    assert plot.search_progress(fitted[0], ax) is ax
    batches, scores = ax.lines[0].get_data()
    assert batches.tolist() == list(range(1, len(fitted[0].history_) + 1)) and len(batches) > 12
    assert (np.diff(scores) >= 0).all() and scores[-1] == 9


def test_search_progress_of_nested_search_ends_at_the_last_iteration(ax):
    history = np.array([[-np.inf, 1, 3, np.nan], [2, 2, np.nan, np.nan]])
    plot.search_progress(SearchResult(*[None] * 2, history, None, None, np.zeros(2)), ax)
    actual = [line.get_ydata() for line in ax.lines]
    np.testing.assert_array_equal(actual, [[np.nan, 1, 3], [2, 2, np.nan]])
    with pytest.raises(ValueError, match="No playout got a score"):
        plot.search_progress(SearchResult(*[None] * 2, history * np.nan, None, None, 2), ax)


def test_search_progress_of_solve_uses_seconds(ax):
    plot.search_progress(Solution(2, None, np.array([1, 2]), np.array([3.5, 4]), *[None] * 5), ax)
    assert ax.lines[0].get_xydata().tolist() == [[3.5, 1], [4, 2]] and ax.get_xlabel() == "Seconds"


def test_score_against_size_shows_every_evaluated_subset(fitted, ax):
    selector, evaluations = fitted
    plot.score_against_size(selector, ax)
    assert {*map(tuple, ax.collections[0].get_offsets().tolist())} == {*evaluations}
    best, selected = ax.lines
    assert dict(best.get_xydata().tolist()) == dict(sorted(evaluations))
    assert selected.get_xdata() == [3, 3]


def test_score_against_size_shows_standard_errors(ax):
    X = np.random.default_rng(0).normal(size=(60, 3))
    selector = jaxmc.NRPASelector(Ridge(), rounds=0).fit(X, X @ [3, 2, 1])
    band = plot.score_against_size(selector, ax).collections[1].get_paths()[0].vertices
    widths = [np.ptp(band[band[:, 0] == size, 1]) for size in (1, 2, 3)]
    np.testing.assert_allclose(widths, 2 * selector.path_.standard_errors)


def test_keep_probabilities_shows_winner_frequencies_and_prior(ax):
    selector, _ = fit_selector(keep=[5], size_penalty=0)
    winners, order = selector.winners_, [5, 1, 3, 0, 2, 4]
    assert winners.shape == (3, 6) and winners[:, 5].all() and selector.support_[0]
    plot.keep_probabilities(selector, ax)
    order.sort(key=lambda column: (not selector.support_[column], -winners[:, column].sum()))
    groups = np.where(selector.support_, "Selected", "Dropped")
    assert get_bars(ax) == [(winners[:, column].sum() / 3, groups[column]) for column in order]
    np.testing.assert_allclose(
        ax.lines[0].get_xdata(), np.append(expit(PRIOR_LOGITS[:5]), 1)[order]
    )


def test_column_names_are_escaped(fitted, ax):
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        plot.keep_probabilities(fitted[0], ax).figure.savefig(svg := io.StringIO(), format="svg")
    for expected in (
        "$a_1$ and $",
        "_hidden",
        r"a\nb\x1b[31m",
        f"{'x' * 16}…{'x' * 15}",
        r"\$\frac{",
    ):
        assert f"{expected}</text>" in svg.getvalue()


def test_keep_probabilities_limits_columns_and_creates_a_figure():
    logits = np.where(np.arange(2000) % 500 == 7, 3, -3 - np.arange(2000) / 100)
    selector, _ = fit_selector(np.ones(2000), None, logits, rounds=0)
    ax = plot.keep_probabilities(selector, most=np.int64(20))
    pyplot.close(ax.figure)
    names = [name.get_text() for name in ax.get_yticklabels()]
    assert len(names) == 20 and names[:5] == ["x7", "x507", "x1007", "x1507", "x0"]
    assert get_bars(ax)[3:5] == [(expit(3), "Selected"), (expit(-3), "Dropped")]
    assert "20 of 2,000 columns shown; 4 selected" in ax.get_xlabel()


@pytest.mark.parametrize(
    "plot_function", [plot.search_progress, plot.keep_probabilities, plot.score_against_size]
)
def test_selector_plots_reject_invalid_arguments(fitted, plot_function, ax):
    with pytest.raises(TypeError, match=r"fitted NRPASelector.*; got a DummyRegressor"):
        plot_function(DummyRegressor(), ax)
    with pytest.raises(ValueError, match="not fitted"):
        plot_function(jaxmc.NRPASelector(DummyRegressor()), ax)
    with pytest.raises(TypeError, match="ax must be one Matplotlib Axes"):
        plot_function(fitted[0], ax.figure)


def test_missing_matplotlib_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "jaxmc.plot")
    with pytest.raises(ModuleNotFoundError, match="plot extra"):
        importlib.import_module("jaxmc.plot")


def make_run(errors):
    return Run(*[None] * 3, errors, *[None] * 3)


def make_table(points):
    rows = [{"seed": np.arange(6), "errors": errors, "last": errors[:, -1]} for errors in ERRORS]
    return jaxmc.Table(list(zip(points, rows, strict=True)), {})


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("runs", "names"),
    [
        ({"_a": make_run(ERRORS[0]), "$b$": ERRORS[1]}, [" _a", r"\$b\$"]),
        (make_table([{"rule": "a", "noise": 0.3}, {"rule": "b", "noise": 0.3}]), ["a", "b"]),
        (make_table([{"noise": 0.1}, {"noise": 0.3}]), ["noise=0.1", "noise=0.3"]),
    ],
)
def test_learning_curves_show_mean_and_standard_error(runs, names, ax):
    assert get_legend_labels(plot.learning_curves(runs, ax)) == names
    for errors, line, band in zip(ERRORS, ax.lines, ax.collections, strict=True):
        mean, error = errors.mean(axis=0), scipy.stats.sem(errors)
        np.testing.assert_allclose(line.get_data(), [[1, 2, 3, 4], mean])
        edges = np.unique(band.get_paths()[0].vertices, axis=0)[:, 1].reshape(4, 2)
        np.testing.assert_allclose(edges.T, [mean - error, mean + error])


def test_learning_curve_of_one_run_has_no_band(ax):
    plot.learning_curves(make_run(ERRORS[0, 0]), ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), ERRORS[0, 0])
    assert not ax.collections and ax.get_legend() is None


def test_failed_run_ends_the_learning_curve_and_is_counted(ax):
    errors = ERRORS[0].copy()
    errors[1, 2:] = np.nan
    assert get_legend_labels(plot.learning_curves({"a": errors}, ax)) == ["a (1 of 6 runs failed)"]
    assert np.isnan(ax.lines[0].get_ydata()).tolist() == [False, False, True, True]


def test_learning_curves_rejects_invalid_arguments(ax):
    table = make_table([{"noise": 0.1}, {"noise": 0.3}])
    for runs, output, error, message in [
        ("text", "errors", TypeError, "runs must be a result of simulate"),
        (ERRORS, "errors", ValueError, r"shape \(2, 6, 4\)"),
        ({}, "errors", ValueError, "no runs"),
        (table, "eror", KeyError, "no column 'eror'"),
        (table, "last", ValueError, "one error per label"),
        (table.summary("errors"), "mean", ValueError, "not its summary"),
    ]:
        with pytest.raises(error, match=message):
            plot.learning_curves(runs, ax, output=output)


def test_search_tree_shows_parents_visits_and_errors(ax):
    edges, nodes, _ = plot.search_tree(QUERY, ax).collections
    positions, curves = nodes.get_offsets(), np.array(edges.get_segments())
    assert positions[:, 0].tolist() == [1, 1, 2, 2, 3] and len(np.unique(positions, axis=0)) == 5
    np.testing.assert_allclose(curves[:, -1], positions)
    np.testing.assert_allclose(curves[2:, 0], positions[[1, 1, 2]])
    np.testing.assert_array_equal(nodes.get_array(), TREE.errors[:5])
    assert np.argsort(edges.get_linewidths()).tolist() == [4, 3, 0, 2, 1]

    names = {name.get_text(): to_hex(name.get_color()) for name in ax.get_yticklabels()}
    assert list(names) == ["row 10: 30 walks, error 0.3000", "row 11: 70 walks, error 0.2000"]
    chosen_color = to_hex(ax.get_legend().legend_handles[0].get_color())
    assert [color == chosen_color for color in names.values()] == [False, True]
    assert [to_hex(color) == chosen_color for color in edges.get_colors()] == [0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("tree", "most", "expected_count"), [(None, 9, 2), (TREE, 1, 2), (TREE, 3, 3)]
)
def test_search_tree_keeps_all_root_arms(tree, most, expected_count, ax):
    nodes = plot.search_tree(QUERY._replace(tree=tree), ax, most=most).collections[1]
    np.testing.assert_array_equal(nodes.get_array(), TREE.errors[:expected_count])


def test_search_tree_accepts_more_than_two_classes(ax):
    tree = TREE._replace(answers=np.where(TREE.answers < 0, 3, TREE.answers))
    assert get_legend_labels(plot.search_tree(QUERY._replace(tree=tree), ax)) == ["Chosen"]


def test_search_tree_rejects_invalid_arguments(ax):
    for query, error, message in [
        (TREE, TypeError, "result of BAAL"),
        (QUERY._replace(arms=None), ValueError, "grows no tree"),
        (QUERY._replace(status=np.zeros(2)), ValueError, "a batch"),
        (QUERY._replace(status=Status.EMPTY), ValueError, "version space is empty"),
    ]:
        with pytest.raises(error, match=message):
            plot.search_tree(query, ax)
