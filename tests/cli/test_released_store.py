"""Label stores, batches and exports that commit 9e6f72a (0.1.0) wrote.

tests/released/labels/generate.py wrote them with that commit's `jaxmc label`. The expected values
are the rows that the command printed. zoned.parquet was labelled with TZ=America/New_York.
"""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxmc.cli.label import QuerySession
from tests.cli.label_helpers import open_frame

ROOT = Path(__file__).parents[2]
LABELS = {"p1": "bad", "p7": "good", "p14": "bad"}
BATCH_LABELS = {"p8": "good", "p5": "bad", "p10": "good"}


@pytest.fixture(autouse=True)
def copy_released_files(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/released/labels", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(QuerySession, "select_rows", lambda *_: [0])
    monkeypatch.setattr(
        QuerySession, "predict_rows", lambda _: (["bad"] * 16, np.ones(16), (0, (0, 0)))
    )


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def read_labels(path):
    return read_csv(path).set_index("part").label.to_dict()


def fill_batch(path):
    read_csv(path).assign(label=["good", "bad", "good"]).to_csv(path, index=False)


def test_store_opens_with_answers_history_classes_and_choices(run_command, monkeypatch):
    labeled = open_frame(read_csv("table.csv"))
    assert labeled.read_answers() == {7: "good", 11: None, 1: "bad", 14: "bad"}
    assert labeled.store.read_classes() == ["good", "bad"] and labeled.choices == {"note": False}
    history = {(labeled.row_by_key[key], label) for key, label in labeled.store.read_history()}
    assert (14, "good") in history  # undone
    monkeypatch.setattr(sys, "stdin", io.StringIO("u\nu\nu\n"))
    run_command("label table.csv")
    assert labeled.read_answers() == {7: "good"}


def test_migrated_labels_survive_renaming(run_command):
    run_command("label table.csv --labels before.csv")
    read_csv("table.csv").rename(columns={"a": "z"}).assign(c=1).to_csv("table.csv", index=False)
    run_command("label table.csv --labels after.csv")
    assert read_labels("before.csv") == read_labels("after.csv") == LABELS


@pytest.mark.parametrize("renamed", [{}, {"a": "z"}])
def test_outstanding_batch_is_read(run_command, renamed):
    run_command("label table.csv --read labels.csv")
    read_csv("table.csv").rename(columns=renamed)[::-1].to_csv("table.csv", index=False)
    fill_batch("batch.csv")
    run_command("label table.csv --read batch.csv --labels export.csv")
    assert read_labels("export.csv") == LABELS | BATCH_LABELS


def test_exports_are_replaced_unless_edited(run_command, run_failing):
    shutil.copy("batch.csv", "filled.csv")
    fill_batch("filled.csv")
    assert "never read" in run_failing("label table.csv --batch filled.csv")
    run_command("label table.csv --labels labels.csv --batch batch.csv --predictions all.csv")
    assert read_labels("labels.csv") == LABELS and read_labels("batch.csv") == {"p0": ""}


def test_label_without_cells_is_exported_and_later_matched(run_command, run_failing):
    table = read_csv("table.csv")
    table.drop(index=7).to_csv("table.csv", index=False)
    assert "matches 1 label" in run_failing("label table.csv --labels export.csv")
    assert read_labels("export.csv") == {"p1": "bad", "p14": "bad", "": "good"}
    table.to_csv("table.csv", index=False)
    run_command("label table.csv --labels export.csv")
    assert read_labels("export.csv") == LABELS


@pytest.mark.parametrize("time_zone", ["America/New_York", "Asia/Tokyo"])
def test_keys_of_local_timestamps_are_found_in_any_time_zone(time_zone):
    fill_batch("zoned_batch.csv")
    program = "import sys; from jaxmc.cli import main; sys.exit(main())"
    arguments = "label zoned.parquet --read zoned_batch.csv --labels zoned_labels.csv"
    environment = os.environ | {"TZ": time_zone, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", program, *arguments.split()], env=environment, check=True)
    expected = {"p7": "good", "p14": "bad", "p1": "good", "p13": "bad", "p5": "good"}
    assert read_labels("zoned_labels.csv") == expected


def test_export_recovers_labels_if_table_changed_before_migration(run_command):
    read_csv("table.csv").rename(columns={"a": "z"}).assign(c=1).to_csv("table.csv", index=False)
    assert not open_frame(read_csv("table.csv")).read_labels()
    run_command("label table.csv --read labels.csv")
    run_command("label table.csv --labels export.csv")
    assert read_labels("export.csv") == LABELS


@pytest.mark.parametrize(
    "change", [lambda f: f.rename(columns={"a": "z"}), lambda f: f.assign(c=1)]
)
def test_labels_survive_one_column_change_before_migration(change):
    frame = change(read_csv("table.csv"))[::-1]
    labels = open_frame(frame).read_labels()
    assert {frame.part.iloc[row]: label for row, label in labels.items()} == LABELS


def test_labels_are_exported_from_table_that_model_refuses(run_command, run_failing):
    sizes = [f"{index}{'kg' if index % 2 else 'lb'}" for index in range(16)]
    read_csv("table.csv").assign(size=sizes).to_csv("table.csv", index=False)
    assert "mixes units" in run_failing("label table.csv --batch next.csv")
    run_command("label table.csv --labels export.csv")
    assert read_labels("export.csv") == LABELS
