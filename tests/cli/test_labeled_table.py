"""Labels follow their rows. The oracle is the DataFrame's index, which the table does not hold."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxmc.cli.messages import CommandError
from tests.cli.label_helpers import add_labels, open_frame

ROW_COUNT = 40
LABELED_ROWS = [3, 11, 20, 29, 38]


def build_frame(seed=0, row_count=ROW_COUNT):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "a": generator.normal(50, 10, row_count).round(2),
            "b": generator.normal(50, 10, row_count).round(2),
            "flag": generator.integers(2, size=row_count),
            "switch": generator.integers(2, size=row_count),
            "color": generator.choice(["red", "blue", "green"], row_count),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(generator.integers(300, size=row_count), "D"),
        }
    )


def label_frame(frame, rows=LABELED_ROWS):
    Path("table.csv.jaxmc").unlink(missing_ok=True)
    add_labels(open_frame(frame), {row: f"row {frame.index[row]}" for row in rows})


def find_labeled(frame, ignored=()):
    """Return the index of each row that has a label, after checking that the label is its own."""
    labels = open_frame(frame, ignored).read_labels()
    assert labels == {row: f"row {frame.index[row]}" for row in labels}
    return sorted(frame.index[list(labels)])


def format_day(pattern):
    return lambda frame: frame.assign(day=frame.day.dt.strftime(pattern))


CHANGES = {  # in an order in which any subset can be applied
    "add rows": lambda f: pd.concat([build_frame(99, 9).set_axis(range(100, 109)), f]),
    "remove rows": lambda f: f.drop([0, 11, 12]),
    "sort": lambda f: f.sort_values("b"),
    "rewrite dates": format_day("%m/%d/%y"),
    "remove column": lambda f: f.drop(columns="switch"),
    "swap names": lambda f: f.rename(columns={"a": "b", "b": "a"}),
    "add column": lambda f: f.assign(extra=np.arange(len(f)) % 2),
    "add index": lambda f: f.assign(number=range(len(f))),
    "rename one": lambda f: f.rename(columns={"a": "z"}),
    "rename all": lambda f: f.add_prefix("new "),
    "reorder": lambda f: f[f.columns[::-1]],
}


@settings(max_examples=60)
@given(st.integers(0, 50), st.lists(st.booleans(), min_size=len(CHANGES), max_size=len(CHANGES)))
def test_labels_survive_any_combination_of_changes(seed, is_applied):
    frame = build_frame(seed)
    label_frame(frame)
    for change in itertools.compress(CHANGES.values(), is_applied):
        frame = change(frame)
    assert find_labeled(frame) == [row for row in LABELED_ROWS if row in frame.index]


@settings(max_examples=40)
@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_label_never_passes_between_similar_rows(seed, renames, removes_id):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.integers(3, size=(ROW_COUNT, 4)), columns=[*"pqrs"])
    frame["id"] = generator.permutation(ROW_COUNT) + 1000
    label_frame(frame)
    frame = frame.sample(frac=0.8, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    frame = frame.drop(columns="id" if removes_id else "p")
    found = find_labeled(frame.add_suffix("_") if renames else frame)
    assert removes_id or renames or found == [row for row in LABELED_ROWS if row in frame.index]


@pytest.mark.parametrize("rows", [[3], LABELED_ROWS])
@pytest.mark.parametrize("name", CHANGES)
def test_labels_survive_one_change(name, rows):
    label_frame(build_frame(), rows)
    frame = CHANGES[name](build_frame())
    expected = [row for row in rows if row in frame.index]
    # One row cannot show that two names were swapped.
    assert find_labeled(frame) == ([] if (name, rows) == ("swap names", [3]) else expected)
    assert find_labeled(build_frame()) == rows


def build_time_series(step):
    """Only the time distinguishes these rows."""
    times = pd.date_range("2024-01-01", periods=ROW_COUNT, freq=step)
    return pd.DataFrame({"day": times, "x": np.arange(ROW_COUNT) % 2})


@pytest.mark.parametrize(
    ("step", "pattern"),
    [
        *(("1D", pattern) for pattern in ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%d-%b-%y")),
        *(("1D", pattern) for pattern in ("%B %d, %Y", "%Y/%m/%d", "%Y-%m-%dT00:00:00")),
        *(("36007s", p) for p in ("%m/%d/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S")),
    ],
)
def test_rewritten_dates_identify_rows(step, pattern):
    frame = build_time_series(step)
    label_frame(frame)
    assert find_labeled(format_day(pattern)(frame.drop(11)[::-1])) == [3, 20, 29, 38]
    label_frame(format_day(pattern)(frame))
    assert find_labeled(frame[::-1]) == LABELED_ROWS


def test_serial_numbers_and_utc_offsets_identify_rows():
    frame = build_time_series("7h")
    label_frame(frame)
    days = (frame.day - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    assert find_labeled(frame.assign(day=days)[::-1]) == LABELED_ROWS
    zoned = frame.day.dt.tz_localize("UTC")
    label_frame(frame.assign(day=zoned))
    assert find_labeled(frame.assign(day=zoned.dt.tz_convert("Asia/Kolkata"))) == LABELED_ROWS


def test_other_dates_are_other_rows():
    frame = build_frame()
    label_frame(frame)
    assert find_labeled(format_day("%m/%d/2025")(frame)) == []


def test_ambiguous_day_and_month_are_not_guessed():
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-01-02", "2024-02-01"]), "x": 1.5})
    label_frame(frame, [0])
    assert find_labeled(format_day("%d/%m/%Y")(frame)) == [0]  # by the unchanged row order
    assert find_labeled(format_day("%d/%m/%Y")(frame[1:])) == []


def test_changed_cell_unmatches_row_unless_column_is_ignored():
    frame = build_frame()
    label_frame(frame)
    frame.loc[3, "a"] = 0.25
    assert find_labeled(frame) == find_labeled(frame.add_suffix("2")) == LABELED_ROWS[1:]
    assert find_labeled(frame.assign(a=-frame.a)[::-1], ignored=["a"]) == LABELED_ROWS


def test_ignored_id_still_distinguishes_rows():
    frame = build_frame().assign(id=range(500, 500 + ROW_COUNT))
    label_frame(frame)
    frame.loc[3, "id"] = 999
    assert find_labeled(frame, ignored=["id"]) == LABELED_ROWS[1:]


def test_row_numbers_may_be_reassigned():
    label_frame(build_frame().assign(number=range(ROW_COUNT)))
    assert find_labeled(build_frame()[:0:-1].assign(number=range(ROW_COUNT - 1))) == LABELED_ROWS


def test_label_does_not_pass_to_row_that_differed_only_in_removed_column():
    frame = build_frame()
    frame.loc[4] = frame.loc[3]
    frame.loc[4, "a"] = 0.25
    label_frame(frame)
    assert find_labeled(frame.drop(columns="a", index=3)) == LABELED_ROWS[1:]
    assert find_labeled(frame.drop(columns="a")[::-1]) == LABELED_ROWS[1:]
    assert find_labeled(frame.drop(columns="a")) == LABELED_ROWS


def test_renaming_does_not_give_row_key_of_transposed_row():
    frame = pd.DataFrame(itertools.product(range(4), repeat=2), columns=["a", "b"])
    label_frame(frame, [1, 7])
    assert find_labeled(frame.rename(columns={"a": "z"})) == [1, 7]
    assert find_labeled(frame.add_prefix("x").iloc[:, ::-1]) == [1, 7]
    assert find_labeled(frame.add_prefix("x").iloc[::-1, ::-1]) == []


def test_unrelated_table_gets_no_label():
    label_frame(build_frame())
    for seed in range(1, 20):
        assert find_labeled(build_frame(seed).add_prefix("x").set_axis(range(100, 140))) == []


def test_identical_rows_keep_one_label_each():
    frame = pd.DataFrame({"p": [*"abbc"], "q": [1.5, 2.5, 2.5, 3.5]})
    label_frame(frame, [1, 2])
    assert find_labeled(frame.rename(columns={"p": "z"}).assign(r=[7, 9, 8, 5])) == [1, 2]


def test_retyped_numbers_match_and_long_ids_do_not_merge():
    before = [["1.0", "True"], ["0.30000000000000004", "x"], ["1e-05", "007"], ["-0.0", "2.50"]]
    after = [["1", "TRUE"], ["0.3", "x"], ["1.00E-05", "7"], ["0", "2,5"]]
    label_frame(pd.DataFrame(before, columns=[*"pq"]), range(4))
    assert find_labeled(pd.DataFrame(after, columns=[*"pq"])) == [0, 1, 2, 3]
    frame = pd.DataFrame(
        {"p": [str(n + step) for n in (10**14, 10**19) for step in (0, 1)], "q": "x"}
    )
    label_frame(frame, [0, 2])
    assert find_labeled(frame[::-1].rename(columns={"q": "a"})) == [0, 2]


def test_ignore_follows_renamed_column():
    label_frame(build_frame())
    open_frame(build_frame()).store.update_choices({"color": False})
    assert open_frame(build_frame().rename(columns={"color": "hue"})).choices == {"hue": False}


def test_correction_after_change_survives_restoring_table():
    label_frame(build_frame(), [3])
    add_labels(open_frame(build_frame().add_prefix("x")), {3: "corrected", 5: "new"})
    assert open_frame(build_frame()).read_labels() == {3: "corrected", 5: "new"}


def test_declared_classes_must_include_existing_labels():
    label_frame(build_frame(), [3])
    with pytest.raises(CommandError, match="--classes lacks 'row 3'"):
        open_frame(build_frame()).declare_classes("good,bad")


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%d%b%Y", "%a %b %d %Y", "%Y年%m月%d日", "%d-%b"])
def test_unknown_date_format_matches_by_other_columns(pattern):
    label_frame(build_frame())
    assert find_labeled(format_day(pattern)(build_frame()[::-1])) == LABELED_ROWS
    label_frame(format_day(pattern)(build_frame()))
    assert find_labeled(build_frame()[::-1]) == LABELED_ROWS


@pytest.mark.parametrize(("old", "new"), [("%Y-%m", "%b-%y"), ("%m/%d/%Y", "%d/%m/%Y")])
def test_rewritten_months_match_by_other_columns(old, new):
    frame = build_frame().assign(day=pd.date_range("2020-01-01", periods=ROW_COUNT, freq="MS"))
    label_frame(format_day(old)(frame))
    assert find_labeled(format_day(new)(frame[::-1])) == LABELED_ROWS


@pytest.mark.parametrize("step", ["1h", "2237min"])
def test_local_times_may_change_zone_but_not_day(step):
    frame = build_frame().assign(day=pd.date_range("2024-03-01", periods=ROW_COUNT, freq=step))
    label_frame(frame)
    local = frame.day.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris").dt.tz_localize(None)
    assert find_labeled(frame.assign(day=local)[::-1]) == LABELED_ROWS
    assert find_labeled(frame.assign(day=frame.day + pd.Timedelta("1D"))) == []


@pytest.mark.parametrize("rename", [str.upper, "answer_{}".format])
def test_similar_names_identify_columns_with_equal_values(rename):
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(100, 20))).add_prefix("q")
    label_frame(frame)
    changed = frame.drop([0, 1]).rename(columns=rename).iloc[::-1, ::-1]
    assert find_labeled(changed) == LABELED_ROWS


def test_label_does_not_pass_to_later_row_of_time_series():
    frame = build_time_series("15min")
    label_frame(frame)
    assert find_labeled(frame.assign(day=frame.day + pd.Timedelta("12h"))) == []
