import os
import re
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.cli.formats import ReadOptions
from jaxmc.cli.messages import CommandError, escape_controls
from jaxmc.cli.read import read_table
from jaxmc.cli.write import (
    check_outputs,
    escape_formula,
    get_output_delimiter,
    replace_file,
    write_table,
)
from tests.cli.tables import read_rows

COLUMNS = {
    "zeros": ["007", "010"],
    "long": ["12345678901234567890", "1"],
    "signed": ["-1.5", "-2.25"],
    'an "odd" name': ["é, ü", "two\nlines"],
    "missing": ["", "3"],
}
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.xlsx", "t.parquet"])
def test_cells_round_trip(name):
    write_table(Path(name), [[*COLUMNS], *map(list, zip(*COLUMNS.values(), strict=True))], ",")
    columns = read_table(Path(name), ReadOptions()).columns
    assert {name: list(cells) for name, cells in columns.items()} == COLUMNS


def test_formulas_are_escaped_and_numbers_are_not():
    rows = [["=name", "n"], *([formula, "-3"] for formula in FORMULAS), ["\x1b[2J", "-3"]]
    write_table(Path("t.csv"), rows, ",")
    write_table(Path("t.xlsx"), rows, ",")
    expected = [*(f"'{formula}" for formula in FORMULAS), r"\x1b[2J"]
    assert read_rows("t.csv") == [{"'=name": cell, "n": "-3"} for cell in expected]
    texts, numbers = openpyxl.load_workbook("t.xlsx").active.columns
    assert {cell.data_type for cell in texts} == {"s"} and texts[1].value == "=1+1"
    assert {cell.value for cell in numbers[1:]} == {-3}


@given(st.text("=+-@ \t\r\n\x1b\x9b\x07\u202e1a(", max_size=6))
def test_escaped_text_has_no_formula_or_control_character(text):
    assert escape_controls(text).isprintable()
    assert not re.search("[\r\x1b\x9b\x07\u202e]|^\\s*([=@]|[-+].*[(=@+])", escape_formula(text))


def test_output_cannot_alias_input():
    table = Path("t.csv")
    table.write_text("kept")
    Path("soft.csv").symlink_to(table)
    os.link(table, "hard.csv")
    for name in ("soft.csv", "hard.csv", f"../{Path.cwd().name}/t.csv"):
        with pytest.raises(CommandError, match=r"would overwrite t\.csv"):
            check_outputs([Path(name)], [table])
    with pytest.raises(CommandError, match=r"would overwrite new\.csv"):
        check_outputs([Path("new.csv"), Path("new.csv")], [table])


def test_failed_write_keeps_existing_file():
    Path("t.csv").write_text("old")
    with pytest.raises(CommandError, match="disk full"), replace_file(Path("t.csv")) as file:
        file.write(b"half")
        raise OSError("disk full")
    assert os.listdir() == ["t.csv"] and Path("t.csv").read_text() == "old"


def test_suffix_sets_output_delimiter():
    names = "a.csv", "a.CSV.gz", "a.tsv.csv", "a.tsv.bz2", "a.xlsx"
    assert [get_output_delimiter(Path(name), ";") for name in names] == [";", ";", ";", "\t", ","]
