import pytest

from jaxmc.cli.messages import CommandError
from tests.cli.parsing import BODY, CLEAN, EXPECTED, GERMAN, HEADER, parse_file, read_file

COLUMNS = list(EXPECTED.values())


def format_rows(template):
    return "".join(
        template.format(n=n, x=n * 1.37 % 5, kind="ab"[n % 2], bit=n // 3 % 2) + "\n"
        for n in range(24)
    )


@pytest.mark.parametrize(
    "content",
    [
        "Parts, 2024\n\n" + GERMAN,
        "Parts; 2024\n" + CLEAN,
        "Parts,,\nExported,today,\n,,\n" + CLEAN,
    ],
)
def test_title_rows_are_skipped(content, capsys):
    assert parse_file(content) == EXPECTED
    assert "--header-row" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        format_rows("part{n},{x},{x}"),
        format_rows("part{n},{n}"),
        format_rows("part{n},{kind}"),
        format_rows("{kind},{kind}"),
        format_rows("{x:.1f}kg,{kind}"),
        format_rows("2024-01-1{bit},part{n}"),
        "NA,0.5,part\n" + format_rows("{x},{x},part{n}"),
        "n.d.,0.5,a\n" + format_rows("{x},{x},{kind}"),
        format_rows("{n},part{n},{bit}").replace("part0,0", "part0,1"),
        "4+,2\n" + format_rows("{n},{n}").replace("7,", "4+,"),
        ",part99\n" + format_rows("{x},part{n}"),
        "rare,1,2,3\n" + format_rows("{kind},{n},{n},{n}"),
        "Al,NA,\n" + format_rows("part{n},{x},{x}"),
        "0,1\n" + format_rows("{bit},{bit}"),
    ],
)
def test_missing_header_is_refused_until_declared(content):
    with pytest.raises(CommandError, match=r"line 1 looks like data.*--header-row none"):
        read_file(content)
    table = read_file(content, "--header-row none")
    lines = content.splitlines()
    assert [",".join(row) for row in zip(*table.columns.values(), strict=True)] == lines
    assert table.header[:2] == ["column_1", "column_2"]


def test_numeric_header_needs_option():
    content = "400,402,404\n" + format_rows("{x},{n},{bit}")
    with pytest.raises(CommandError, match="give --header-row 1"):
        read_file(content)
    table = read_file(content, "--header-row 1")
    assert table.header == ["400", "402", "404"] and len(table) == 24


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("0,1,2", "{x},{x},{bit}"),
        ("400,402,404,y", "{x},{x},{x},{kind}"),
        ("2019,2020,2021,y", "{x},{x},{x},{n}"),
        ("name,2024-01-01,2024-02-01", "part{n},{x},{n}"),
        ("1st,2nd", "{x},{n}"),
        ("a,size", "{kind},{x}"),
        ("name,kind", "part{n},{kind}"),
    ],
)
def test_unambiguous_header_is_accepted(header, template):
    table = read_file(f"{header}\n{format_rows(template)}")
    assert table.header == header.split(",") and len(table) == 24


@pytest.mark.parametrize(
    ("header", "lines", "names"),
    [
        (f"{HEADER}\ncm,pieces,", "1-2", ["size cm", "count pieces", "kind"]),
        (f"{HEADER}\n[cm],-,", "1-2", ["size [cm]", "count -", "kind"]),
        (f"Q1,Q2,Q3\n{HEADER}", "2", list(EXPECTED)),
        (f"Part,Part,Other\n{HEADER}", "1-2", ["Part size", "Part count", "Other kind"]),
        ("Part,,kind\nsize,count,", "1-2", ["Part size", "Part count", "kind"]),
    ],
)
def test_second_header_row_is_refused_until_declared(header, lines, names):
    with pytest.raises(CommandError, match="--header-row 1-2"):
        read_file(f"{header}\n{BODY}")
    columns = parse_file(f"{header}\n{BODY}", f"--header-row {lines}")
    assert columns == dict(zip(names, COLUMNS, strict=True))


def test_second_header_row_above_text_is_refused():
    with pytest.raises(CommandError, match="second header row"):
        read_file("Q1,Q2\nFirst question,Second question\n" + format_rows("{kind},{kind}"))


def test_header_row_must_exist():
    with pytest.raises(CommandError, match="line 99"):
        read_file(CLEAN, "--header-row 99")
