import io
import os
import re
import select
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from jaxmc.cli.label import QuerySession
from tests.cli.tables import ROWS, read_rows, write_parts, write_rows

LABEL = "label parts.csv --ignore state"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def type_answers(run_command, monkeypatch):
    """Pipe in the lines, and return the 1-based numbers of the rows shown, and the output."""

    def run(typed, options=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        printed = run_command(f"{LABEL} {options}").out
        return [int(row) for row in re.findall(r"^Row (\d+)", printed, re.MULTILINE)], printed

    return run


@pytest.fixture
def export_labels(run_command):
    def run():
        run_command(f"{LABEL} --labels labels.csv")
        return {int(row["id"]): row["label"] for row in read_rows("labels.csv")}

    return run


def test_skip_undo_quit_and_resume(type_answers, export_labels):
    write_parts()
    before = Path("parts.csv").read_bytes()
    assert export_labels() == {}
    shown, printed = type_answers(
        "u\ngood\ns\ngod\ngood\nu\nFAULTY\nq\ngood", "--classes good,faulty"
    )
    _, first, skipped, undone, _, again, last = shown
    assert again == undone and len({first, skipped, undone, last}) == 4
    assert "nothing to undo" in printed and "Did you mean 'good'" in printed
    assert export_labels() == {first: "good", undone: "faulty"}

    assert type_answers("undo\n")[0] == [last, undone]
    assert export_labels() == {first: "good"} and Path("parts.csv").read_bytes() == before


def test_xlsx_batch_round_trip_and_predictions(run_command):
    rows = write_parts()
    run_command(f"{LABEL} --classes good,faulty --batch next.xlsx")
    workbook = openpyxl.load_workbook("next.xlsx")
    asked = set()
    for label, number, *_, state, _ in workbook.active.iter_rows(min_row=2):
        label.value = state.value
        asked.add(int(number.value))
    workbook.save("next.xlsx")

    write_rows("parts.csv", [rows[0], *rows[:0:-1]])
    run_command(f"{LABEL} --read next.xlsx --predictions all.csv")
    predicted = read_rows("all.csv")
    assert {int(row["id"]) for row in predicted if row["label"]} == asked and len(asked) == 20
    assert all(row["label"] in ("", row["state"]) for row in predicted)
    assert sum(row["prediction"] == row["state"] for row in predicted) >= 0.95 * ROWS
    assert [row["id"] for row in predicted] == [row[0] for row in rows[:0:-1]]


def test_ignore_persists_until_use(run_command, monkeypatch):
    pools = []
    monkeypatch.setattr(QuerySession, "__init__", lambda _, pool, *__: pools.append(pool))
    monkeypatch.setattr(QuerySession, "select_rows", lambda *_: [0])
    write_parts()
    for options in ("--ignore STATE", "", "--use state", ""):
        run_command(f"label parts.csv --batch next.csv {options}")
    assert [pool.shape[1] for pool in pools] == [5, 5, 6, 6]


def test_classes_named_like_commands(type_answers, export_labels, monkeypatch):
    rows = write_parts()
    monkeypatch.setattr(QuerySession, "select_rows", select_first_of_two)
    rows[1][2] = "\x1b[2J"
    write_rows("parts.csv", rows)
    shown, printed = type_answers("s\n/s\nu\nm\n", "--classes s,m")
    assert shown == [1, 2, 2] and export_labels() == {1: "s", 2: "m"}
    assert "Every row is labelled" in printed and "\x1b" not in printed


def select_first_of_two(session, _count):
    return sorted({0, 1} - session._labeled.read_answers().keys())[:1]


@pytest.mark.parametrize("option", ["--store", "--batch", "--labels", "--predictions"])
def test_no_option_overwrites_table(option, run_failing):
    write_parts()
    Path("link.csv").symlink_to("parts.csv")
    assert "would overwrite parts.csv" in run_failing(f"{LABEL} {option} link.csv")


@pytest.mark.parametrize("option", ["--batch-size", "--sheet"])
def test_option_without_effect_is_rejected(option, run_failing):
    write_parts()
    assert option in run_failing(f"{LABEL} {option} 5")


def test_predicting_needs_labels(run_failing):
    write_parts()
    assert "two classes" in run_failing(f"{LABEL} --predictions all.csv")


# The real command on a real terminal. Only the choice of rows is replaced, to save compiling.
SEQUENTIAL_PROGRAM = """
import types
from jaxmc.cli import label, main
label.QuerySession = lambda pool, labeled, seed: types.SimpleNamespace(
    select_rows=lambda count: [len(labeled.read_answers())]
)
main()
"""


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_killed_process_loses_no_acknowledged_answer(export_labels):
    write_parts()
    acknowledged = {}
    for expected_count in (3, 11):
        controller, terminal = os.openpty()
        with subprocess.Popen(
            [sys.executable, "-c", SEQUENTIAL_PROGRAM, *LABEL.split()],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        ) as command:
            os.close(terminal)
            os.write(controller, b"good\nfaulty\n" * 15)
            output = b""
            try:
                while output.count(b"Saved row") < expected_count:
                    assert select.select([controller], [], [], 120)[0], output
                    output += os.read(controller, 4096)
            finally:
                command.kill()
                os.close(controller)
        saved = re.findall(r"Saved row (\d+): '(\w+)'", output.decode())
        acknowledged |= {int(row): label for row, label in saved}
        assert acknowledged.items() <= export_labels().items()
    assert len(acknowledged) >= 12
