import bz2
import datetime
import gzip
import lzma
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import duckdb
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.cli import formats
from jaxmc.cli.messages import CommandError
from tests.cli.parsing import CLEAN, EXPECTED, GERMAN, ROWS, parse_file, read_file
from tests.cli.tables import write_rows


@pytest.mark.parametrize(
    ("name", "module"), [("t.CSV.GZ", gzip), ("t.tsv.bz2", bz2), ("t.csv.xz", lzma)]
)
def test_compressed_file_is_read(name, module):
    assert parse_file(module.compress(CLEAN.encode()), name=name) == EXPECTED


def test_zip_archive_is_read():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    assert parse_file(name="t.zip") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_encoding_option_applies(encoding):
    assert parse_file(GERMAN.encode(encoding), f"--encoding {encoding}") == EXPECTED


def test_workbook_sheets_are_read():
    workbook = openpyxl.Workbook()
    workbook.active.append(["when"])
    for day in (2, 11):
        workbook.active.append([datetime.datetime(1970, 1, day)])
    sheet = workbook.create_sheet("Data")
    for row in [["A title"], [], *ROWS]:
        sheet.append(row)
    workbook.save("t.xlsx")
    assert parse_file(name="t.xlsx") == {"when": [1, 10]}
    assert parse_file(name="t.xlsx", options="--sheet Data") == EXPECTED
    assert parse_file(name="t.xlsx", options="--sheet Data --header-row 3") == EXPECTED
    with pytest.raises(CommandError, match="Did you mean 'Data'"):
        read_file(name="t.xlsx", options="--sheet Date")


def test_parquet_is_read():
    duckdb.sql("COPY (FROM (VALUES (1.5, NULL), (2.5, 'x')) AS t(a, b)) TO 't.parquet'")
    assert parse_file(name="t.parquet") == {"a": [1.5, 2.5], "b": ["", "x"]}
    with pytest.raises(CommandError, match="does not apply"):
        read_file(name="t.parquet", options="--header-row 2")


def test_parquet_timestamps_are_read_in_utc():
    duckdb.sql("COPY (SELECT TIMESTAMPTZ '2024-07-01 12:00:00+02' AS time) TO 't.parquet'")
    program = (
        "from pathlib import Path; from jaxmc.cli.formats import ReadOptions, read_rows\n"
        "print(*read_rows(Path('t.parquet'), ReadOptions())[0][1][1])"
    )
    environment = os.environ | {"TZ": "Asia/Tokyo", "PYTHONPATH": str(Path(__file__).parents[2])}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == "2024-07-01 10:00:00+00\n"


CELLS = st.sampled_from(["7", "1,5", "a; b", "two\nlines", '5" nail', "it's", "a|b", "#", ""])


@given(st.lists(st.tuples(CELLS, CELLS), min_size=3, max_size=8), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(pairs, delimiter):
    rows = [["n", "a", "b"], *([str(n), *pair] for n, pair in enumerate(pairs))]
    write_rows("t.csv", rows, delimiter=delimiter)
    assert read_file(options="--header-row 1").export_rows(rows[0], range(len(pairs))) == rows


@pytest.mark.parametrize("title", ["", "Mai, 2024\n\n", "Mai;;\n;;\n", "sep=;\n"])
def test_decimal_commas_are_not_delimiters(title):
    columns = parse_file(f"{title}a;b;c\n" + "1,5;2,5;3,5\n4,5;2,25;1,5\n\n" * 4)
    assert columns == {"a": [1.5, 4.5] * 4, "b": [2.5, 2.25] * 4, "c": [3.5, 1.5] * 4}


def test_commas_in_quoted_prose_are_not_delimiters():
    prose = "Dear Sir,\nsizes 1, 2, 3\nand 4, 5, 6 (see *a*),\n" * 9
    rows = [["n", "text"], *([str(n), prose] for n in range(200))]
    write_rows("t.csv", rows, delimiter=";")
    assert read_file().export_rows(rows[0], range(200)) == rows


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize(
    "quoted_cells",
    [
        {(2, 0): '"tall', (6, 0): 'width 5"'},
        {(2, 2): '"tall', (3, 2): '5"'},
        {(2, 0): '"tall', (6, 2): '5"'},
        {(2, 2): '"tall" man'},
        {(2, 0): '"', (4, 0): '"'},
    ],
)
def test_literal_quotes_never_merge_rows(quoted_cells, delimiter):
    rows = [["first", "n", "last"], *(["plain", str(n), "text"] for n in range(10))]
    for (row, column), cell in quoted_cells.items():
        rows[row][column] = cell
    content = "\n".join(map(delimiter.join, rows))
    with pytest.raises(CommandError, match="--quotes literal"):
        read_file(content)
    assert read_file(content, "--quotes literal").export_rows(rows[0], range(10)) == rows


def test_standard_quotes_enclose_delimiters_and_line_breaks():
    content = 'n,text\n1,"Dear Sir\nyes, please"\n2,no\n'
    assert parse_file(content, "--quotes standard")["text"] == ["Dear Sir yes, please", "no"]


def test_path_is_not_a_glob():
    assert parse_file("a,b\n7,8\n9,6\n", name="t1.csv") == {"a": [7, 9], "b": [8, 6]}
    assert parse_file(CLEAN, name="t[1].csv") == EXPECTED
    with pytest.raises(CommandError, match="No such file"):
        read_file(name="t*.csv")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet"])
def test_corrupt_file_is_refused(name):
    with pytest.raises(CommandError, match=name):
        read_file(gzip.compress(CLEAN.encode())[:-20], name=name)


def test_decoding_error_names_line_beyond_first_chunk(monkeypatch):
    monkeypatch.setattr(formats, "_CHUNK_BYTES", 32)
    with pytest.raises(CommandError, match=r"from line 14\. .* --encoding"):
        read_file(CLEAN.encode() + "1,2,é\n".encode("cp1252"))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_size_limits_apply_to_every_format(name, limit, monkeypatch):
    Path("t.csv").write_text(CLEAN, "utf-8")
    duckdb.sql("COPY (FROM 't.csv') TO 't.parquet'")
    workbook = openpyxl.Workbook()
    workbook.active.append(ROWS[0])
    workbook.save("t.xlsx")
    monkeypatch.setattr(formats, limit, 2)
    with pytest.raises(CommandError, match="more than 2"):
        read_file(name=name)


@pytest.mark.parametrize(
    ("content", "limit", "value"),
    [
        ("1,2\n" * 600, "MAX_CELLS", 1000),
        ("1\r" * 1100, "MAX_CELLS", 1000),
        ("a,b\n" + "1," * 2000, "MAX_COLUMNS", 1000),
        ("a,b\n" + "x" * 2000, "MAX_BYTES", 1000),
    ],
    ids=["last-column", "single-column", "long-line", "bytes"],
)
def test_oversized_text_is_refused_before_parsing(content, limit, value, monkeypatch):
    monkeypatch.setattr(formats, limit, value)
    monkeypatch.setattr(formats, "_CHUNK_BYTES", 100)
    monkeypatch.delattr(formats, "_parse_lines")
    with pytest.raises(CommandError, match="more than 1,000"):
        read_file(gzip.compress(content.encode()), name="t.csv.gz")


@pytest.mark.parametrize(
    ("expression", "limit"),
    [("repeat('x', 1000)", "MAX_BYTES"), ("list_resize([0], 1000, 0)", "MAX_CELLS")],
)
def test_parquet_limits_count_decoded_values(expression, limit, monkeypatch):
    duckdb.sql(f"COPY (SELECT {expression} AS a FROM range(1000)) TO 't.parquet'")
    monkeypatch.setattr(formats, limit, 500_000)
    with pytest.raises(CommandError, match="more than 500,000"):
        read_file(name="t.parquet")
