import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxmc.cli import select
from jaxmc.cli.arguments import parse_arguments
from jaxmc.cli.features import build_features
from jaxmc.cli.target import Target
from jaxmc.selection import NestedEstimate
from jaxmc.selection.rankings import RankingConfig
from tests.cli.tables import ROWS, read_rows, write_parts, write_rows

SELECT = "select parts.csv --target state"


@pytest.fixture(autouse=True)
def use_small_forests(monkeypatch):
    """Ranking five columns by 200 trees would take most of these tests' time."""
    monkeypatch.setattr("jaxmc.selection.rankings.CONFIG", RankingConfig(tree_count=10))


def test_select_finds_true_columns_despite_id_text_and_missing_values(run_command):
    rows = write_parts()
    write_rows("parts.csv", [*rows, ["076", "0.5", "red", "", "NA"]])
    output = run_command(f"{SELECT} --model ridge --json --output fewer.csv")
    result = json.loads(output.out)

    assert result["selected"] == ["length", "colour"] and result["backend"] == "device"
    assert result["stability"]["length"] == result["stability"]["colour"] == 1
    assert list(result["left_out"]) == ["id"] and result["gaps_filled"] == {"weight": 1}
    assert result["rows"] == ROWS and "1 row with no target, from line 77" in output.err
    assert result["estimate"]["selected"]["score"] > 0.95
    written = read_rows("fewer.csv")
    assert list(written[0]) == ["length", "colour", "state"]
    assert [row["length"] for row in written] == [row[1] for row in rows[1:]] + ["0.5"]


def test_estimate_on_noise_is_chance_and_baseline_matches_sklearn(run_command):
    X, y = np.random.default_rng(1).normal(size=(ROWS, 5)), np.arange(ROWS) >= 45
    write_rows("noise.csv", [["", *"abcde", "y"], *zip(range(ROWS), *X.T, y, strict=True)])
    result = json.loads(
        run_command("select noise.csv --target y --model ridge --seed 4 --json").out
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=4)
    scores = cross_val_score(make_pipeline(StandardScaler(), RidgeClassifier()), X, y, cv=folds)
    assert result["estimate"]["all"]["score"] == pytest.approx(scores.mean())
    assert result["estimate"]["selected"]["score"] < 0.6 + 2 * np.sqrt(0.24 / ROWS)
    assert result["left_out"] == {"Unnamed: 0": "an unnamed index"}


def test_max_features_counts_text_column_once(run_command, monkeypatch):
    monkeypatch.setattr(select, "_GRACE_SECONDS", np.inf)
    rows = write_parts()[1:]
    prices = [[*row[:4], 10 * (row[2] == "red") + n % 7 / 7] for n, row in enumerate(rows)]
    write_rows("t.csv", [["id", "length", "$\\bad{$\x1b[2J", "weight", "price"], *prices])
    output = run_command(
        "select t.csv --target price --max-features 1 --time-limit 0.001 --plot p.svg"
    )
    assert "Selected 1 of 3 columns" in output.out and "regression" in output.out
    assert "1 of 1  $\\bad{$\\x1b[2J" in output.out and "time limit" in output.out
    assert "Left out 'id'" in output.out
    assert "<svg" in (svg := Path("p.svg").read_text("utf-8")) and "\x1b" not in svg


def test_expired_deadline_reports_no_estimate(run_command, monkeypatch):
    monkeypatch.setattr(select, "_GRACE_SECONDS", 0)
    write_parts()
    output = run_command(f"{SELECT} --model ridge --time-limit 0.001").out
    assert (
        re.search(r"^  (length|colour|weight)$", output, re.MULTILINE)
        and "No time was left" in output
    )


def build_small_problem(options, time_limit):
    rows = np.arange(20)
    features, target = build_features({"x": rows / 7}, rows, {}), Target(rows, rows, None, "r2")
    arguments = parse_arguments(f"{SELECT} {options}".split())
    return select.build_problem(features, target, arguments, time_limit), target


@pytest.mark.parametrize(("time_limit", "tree_count"), [(None, 30), (1e9, 30), (1e-9, 5)])
def test_forest_shrinks_only_under_short_time_limit(time_limit, tree_count):
    problem, _ = build_small_problem("--model forest", time_limit)
    assert problem.selector.estimator[-1].n_estimators == tree_count


@pytest.mark.parametrize(
    ("start_time", "overrun", "expected_limits"),
    [(0, 0, [10] * 5), (0, 12, [10, 7.6]), (63, 1, [0.001]), (66, 0, [])],
)
def test_folds_share_time_until_deadline(start_time, overrun, expected_limits, monkeypatch):
    clock, limits = SimpleNamespace(now=start_time), []

    def run_fold(selector, X, y, cv):
        limits.append(selector.time_limit)
        clock.now += selector.time_limit + overrun * len(limits)
        return NestedEstimate(np.array([[0.5]]), np.ones((1, 1, 1), bool))

    monkeypatch.setattr(select, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr("jaxmc.nested_estimate", run_fold)
    problem, target = build_small_problem("", None)
    summary, _ = select.estimate_performance(problem, target, seed=0, deadline=60)
    assert limits == pytest.approx(expected_limits) and summary["folds"] == len(expected_limits)


@pytest.mark.parametrize("options", ["", "--max-features 1"])
def test_informative_missing_values_are_selected(options, run_command):
    generator = np.random.default_rng(2)
    X, y = generator.normal(size=(ROWS, 4)), generator.integers(2, size=ROWS)
    X[y == 1, 2] = np.nan
    write_rows("t.csv", [[*"abcd", "y"], *zip(*X.T, y, strict=True)])
    result = json.loads(run_command(f"select t.csv --target y --model ridge --json {options}").out)
    assert "c" in result["selected"] and result["estimate"]["selected"]["score"] == 1


def test_sorted_integers_need_option_only_if_target_is_sorted(run_command, run_failing):
    generator = np.random.default_rng(3)
    q, noise = np.sort(generator.choice(10**6, ROWS, replace=False)), generator.normal(size=ROWS)
    columns = [q, generator.normal(size=ROWS), q / 1e5 + noise / 4, q > 5e5]
    write_rows("t.csv", [["q", "r", "y", "z"], *zip(*columns, strict=True)])
    assert json.loads(run_command("select t.csv --target y --ignore z --json").out)["selected"] == [
        "q"
    ]

    command = "select t.csv --target z --ignore y --model ridge --json"
    assert "'q', which may be an ID. Give --use" in run_failing(command)
    assert "q" in json.loads(run_command(f"{command} --use q").out)["selected"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target staet", "Did you mean 'state'"),
        ("--ignore state", "is the target"),
        ("--metric r2", "holds text"),
        ("--metric f1 --task regression", "is for classification"),
        ("--target length --task classification", "75 classes"),
        ("--target colour --metric f1", "f1_macro"),
        ("--model ridge --metric neg_log_loss", "needs probabilities"),
        ("--min-features 4", "at most 3"),
        ("--ignore length --ignore colour --ignore weight", "No column is left"),
        ("--output parts.csv", "would overwrite"),
        ("--output nowhere/t.csv", "Cannot write"),
        ("--plot p.txt", ".png"),
    ],
)
def test_invalid_options_are_refused_before_search(options, cause, run_failing, monkeypatch):
    monkeypatch.delattr("jaxmc.NRPASelector.fit")
    write_parts()
    assert cause in run_failing(f"{SELECT} {options}")


@pytest.mark.parametrize("name", ["wavelength", "loan"])
def test_identifier_that_predicts_unsorted_target_is_refused(name, run_failing):
    rows = [[400 + index, index % 7, index + 5 * (index % 3)] for index in range(60)]
    write_rows("t.csv", [[name, "x", "y"], *rows])
    assert f"'{name}' looks like an ID, but predicts" in run_failing("select t.csv --target y")
