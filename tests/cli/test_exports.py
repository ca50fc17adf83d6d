"""Reading, writing and replacing exports. The model is replaced: a batch is the first free rows."""

import stat
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxmc.cli.label import QuerySession

LABEL = "label table.csv"
BATCH = f"{LABEL} --batch batch.csv --batch-size 4"
LABELS = ["good", "bad", "good", "bad"]


@pytest.fixture(autouse=True)
def frame(monkeypatch):
    def select_rows(session, count):
        return sorted(set(range(12)) - session._labeled.read_answers().keys())[:count]

    monkeypatch.setattr(QuerySession, "select_rows", select_rows)
    monkeypatch.setattr(
        QuerySession, "predict_rows", lambda _: (["bad"] * 12, np.ones(12) / 2, (0, (0, 0)))
    )
    frame = pd.DataFrame(
        {
            "part": [f"=p{index}" for index in range(12)],
            "size": np.random.default_rng(0).normal(size=12),
            "day": [f"2024-01-{day}" for day in range(11, 23)],
        }
    )
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def export_labels(run_command):
    def export(options=""):
        run_command(f"{LABEL} --labels export.csv {options}")
        return read_csv("export.csv").label.tolist()

    return export


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def edit_csv(path, edit=lambda frame: frame, **columns):
    edit(read_csv(path).assign(**columns)).to_csv(path, index=False)


def test_batch_survives_sorting_and_retyping(run_command, export_labels):
    run_command(f"{BATCH} --classes 01,true,=x")
    keys = read_csv("batch.csv").jaxmc_key.str.upper()
    cells = pd.DataFrame({"JAXMC_KEY": keys, "Label": ["'=x", " TRUE", "", "1,00"]})
    cells[::-1].to_csv("batch.csv", sep=";", index=False)
    run_command(f"{BATCH} --read batch.csv")
    assert export_labels() == ["'=x", "true", "01"]


@pytest.mark.parametrize(
    ("key", "label", "cause"),
    [
        (1, "god", "Did you mean 'good'"),
        (0, "bad", "Another line"),
        ("v1-0", "bad", "has changed"),
        ("v3-0", "bad", "newer jaxmc"),
    ],
)
def test_invalid_line_rejects_batch(run_command, run_failing, export_labels, key, label, cause):
    run_command(f"{BATCH} --classes good,bad")
    keys = read_csv("batch.csv").jaxmc_key
    Path("batch.csv").write_text(f"jaxmc_key,label\n{keys[0]},good\n{keys.get(key, key)},{label}")
    reason = run_failing(f"{LABEL} --read batch.csv")
    assert "line 3" in reason and cause in reason and export_labels() == []


def test_labels_in_own_column_of_table_are_not_lost(run_command, run_failing, frame):
    frame.assign(label="").to_csv("table.csv", index=False)
    run_command(BATCH)
    edit_csv("batch.csv", label=LABELS)
    assert "Move the labels to 'new_label'" in run_failing(f"{LABEL} --read batch.csv")
    assert "never read" in run_failing(BATCH)


def test_placeholders_are_not_stored(run_command, export_labels):
    run_command(BATCH)
    edit_csv("batch.csv", label=["good", "Skip", "?", "#REF!"])
    assert "2 placeholders" in run_command(f"{BATCH} --read batch.csv").err
    assert export_labels() == ["good"]
    assert read_csv("batch.csv").part.tolist() == ["'=p2", "'=p3", "'=p4", "'=p5"]


def test_placeholder_that_may_be_class_is_kept_until_declared(
    run_command, run_failing, export_labels
):
    run_command(BATCH)
    edit_csv("batch.csv", label=["EU", "NA", "EU", "NA"])
    assert "'NA' was not stored" in run_failing(f"{BATCH} --read batch.csv")
    run_command(f"{BATCH} --read batch.csv --classes EU,NA")
    assert export_labels() == ["EU", "NA", "EU", "NA"]


def test_read_encoding_is_independent_of_table_encoding(
    run_command, run_failing, export_labels, frame
):
    frame.to_csv("table.csv", index=False, encoding="utf-16")
    run_command(f"{BATCH} --encoding utf-16")
    read_csv("batch.csv").assign(label="é").to_csv("batch.csv", index=False, encoding="cp1252")
    command = f"{BATCH} --encoding utf-16 --read batch.csv"
    assert "--read-encoding" in run_failing(command)
    run_command(f"{command} --read-encoding cp1252")
    assert export_labels("--encoding utf-16") == ["é"] * 4


@pytest.mark.parametrize("option", ["--batch", "--predictions"])
def test_file_is_read_after_table_has_changed(run_command, export_labels, frame, option):
    run_command(BATCH)
    edit_csv("batch.csv", label=LABELS)
    run_command(f"{LABEL} --read batch.csv {option} next.csv")
    edit_csv("next.csv", label=lambda rows: np.where(rows.part == "'=p6", "new", rows.label))
    frame[::-1].add_prefix("x").assign(label="own").to_csv("table.csv", index=False)
    run_command(f"{LABEL} --read next.csv --labels export.csv")
    labels = read_csv("export.csv").set_index("xpart").new_label
    assert len(labels) == 5 and labels["'=p6"] == "new"


def test_unmatched_label_is_exported_and_command_fails(
    run_command, run_failing, export_labels, frame
):
    run_command(BATCH)
    edit_csv("batch.csv", label=LABELS)
    frame[1:].rename(columns={"part": "name"}).to_csv("table.csv", index=False)
    assert "matches 1 label" in run_failing(f"{LABEL} --read batch.csv")
    assert "matches 1 label" in run_failing(f"{LABEL} --labels export.csv")
    last_row = read_csv("export.csv").iloc[-1]
    assert last_row[["label", "part", "day"]].tolist() == ["good", "'=p0", "2024-01-11"]

    edit_csv("export.csv", label=[*LABELS[1:], "corrected"])
    run_failing(f"{LABEL} --read export.csv")
    assert export_labels("--matched-only") == LABELS[1:]
    frame.to_csv("table.csv", index=False)
    assert export_labels() == ["corrected", *LABELS[1:]]


EDITS = {
    "column": lambda rows: rows.assign(verdict=["check", "", "", ""]),
    "cell": lambda rows: rows.assign(size=[*rows["size"][:3], "7"]),
    "date": lambda rows: rows.assign(day="1/11/2024"),
    "cleared cell": lambda rows: rows.assign(part=["", *rows.part[1:]]),
    "footer": lambda rows: pd.concat([rows, pd.DataFrame({"part": ["ask Kim"]})]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_edited_batch_is_not_replaced_even_after_reading(run_command, run_failing, edit):
    run_command(BATCH)
    edit_csv("batch.csv", edit, label=LABELS)
    edited = Path("batch.csv").read_bytes()
    assert "was edited" in run_failing(BATCH)
    assert "was edited" in run_failing(f"{BATCH} --read batch.csv")
    assert Path("batch.csv").read_bytes() == edited


@pytest.mark.parametrize("text", ["my notes\n", "a,b\n1,2\n"])
def test_foreign_file_is_not_replaced(run_failing, text):
    Path("batch.csv").write_text(text)
    assert "exists" in run_failing(BATCH) and Path("batch.csv").read_text() == text


def test_batch_with_deleted_row_is_replaced_only_after_reading(run_command, run_failing):
    run_command(BATCH)
    run_command(BATCH)
    edit_csv("batch.csv", lambda rows: rows[1:])
    assert "not read since" in run_failing(BATCH)
    run_command(f"{BATCH} --read batch.csv")
    assert len(read_csv("batch.csv")) == 4


def test_batch_saved_by_spreadsheet_is_replaced_after_reading(run_command, run_failing):
    run_command(BATCH)
    edit_csv(
        "batch.csv",
        lambda rows: rows[::-1],
        label=LABELS,
        size=lambda rows: rows["size"].astype(float).round(9),
        day=[f"1/{day}/2024" for day in range(11, 15)],
    )
    assert "never read" in run_failing(BATCH)
    run_command(f"{LABEL} --read batch.csv")
    run_command(BATCH)
    assert read_csv("batch.csv").part[0] == "'=p4"


def test_edited_prediction_is_not_replaced(run_command, run_failing):
    run_command(BATCH)
    edit_csv("batch.csv", label=LABELS)
    run_command(f"{LABEL} --read batch.csv --predictions all.csv")
    edit_csv("all.csv", label="good")
    run_command(f"{LABEL} --read all.csv")
    edit_csv("all.csv", prediction="good")
    assert "'prediction'" in run_failing(f"{LABEL} --read all.csv --predictions all.csv")


@pytest.mark.parametrize("addition", ["comment", "sheet"])
def test_annotated_workbook_is_not_replaced(run_command, run_failing, addition):
    command = f"{LABEL} --batch batch.xlsx --batch-size 4"
    run_command(command)
    workbook = openpyxl.load_workbook("batch.xlsx")
    workbook.active["A2"] = "good"
    workbook.save("batch.xlsx")
    run_command(f"{command} --read batch.xlsx")
    if addition == "comment":
        workbook.active["A2"].comment = openpyxl.comments.Comment("check this", "Kim")
    else:
        workbook.create_sheet()["A1"] = "notes"
    workbook.save("batch.xlsx")
    assert "comment" in run_failing(f"{command} --read batch.xlsx")


def test_store_of_private_table_is_private_and_export_keeps_mode(run_command):
    Path("table.csv").chmod(0o600)
    run_command(BATCH)
    Path("batch.csv").chmod(0o640)
    run_command(BATCH)
    modes = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("table.csv.jaxmc", "batch.csv")]
    assert modes == [0o600, 0o640]
