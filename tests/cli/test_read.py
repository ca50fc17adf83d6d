from pathlib import Path

import pytest

from jaxmc.cli.formats import ReadOptions
from jaxmc.cli.messages import CommandError
from jaxmc.cli.read import read_table
from tests.cli.parsing import CLEAN, EXPECTED, GERMAN, parse_file, read_file

EQUIVALENT_FILES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1000,5", "1.000,5"),
    "byte-order mark": "\ufeff" + CLEAN,
    "mixed line endings": CLEAN.replace("\n", "\r\n", 3),
    "empty rows": CLEAN.replace("b\n", "b\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "negative in parentheses": CLEAN.replace("-2.25", "(2.25)"),
    "combining accent": CLEAN.replace("é", "e\u0301", 1),
    "repeated header": CLEAN.replace("#4\n", "#4\nsize,count,kind\n", 2),
}
INVALID_FILES = {
    "line 14 has 4 cells": CLEAN + "1,2,b,4\n",
    "line 3 has 2 cells": CLEAN.replace(",1,b", ",b"),
    "line 14: a quote": CLEAN + '1,2,"b\n3,4,c\n',
    "line 3 holds 'l'": CLEAN.replace(",1,b", ",l,b"),
    "several columns named 'size'": CLEAN.replace("count", "size"),
    "may be 1234 or 1.234": "a;b\n1,234;x\n2,345;y\n",
    "Say which with --delimiter": "a, kg;b, m\n1,5;2,5\n3,5;4,5\n",
    "not utf-8 text, from line 2": CLEAN.encode("cp1252"),
    "NUL byte on line 14": CLEAN + "\0",
    "a header but no rows": "a,b\n",
    "is empty": "\n",
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_variant_reads_as_clean_file(variant):
    assert parse_file(EQUIVALENT_FILES[variant]) == EXPECTED


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_is_refused_with_cause(cause):
    with pytest.raises(CommandError, match=cause):
        parse_file(INVALID_FILES[cause])


def test_header_may_lack_one_name():
    assert list(parse_file("a,b\nr1,7,8\nr2,9,6\n")) == ["Unnamed: 0", "a", "b"]
    assert parse_file("a,b,\n7,8,x\n9,6,y\n")["a"] == [7, 9]


def test_find_column_ignores_case_and_suggests_nearest_name():
    table = read_file(CLEAN)
    assert table.find_column("Kind") == "kind"
    with pytest.raises(CommandError, match="Did you mean 'count'"):
        table.find_column("cuont")


def test_key_column_disables_layout_detection():
    Path("t.csv").write_text("Title\nname,7,3,my_key\na,1,2,k1\nb,2,3,k2\nTotal,3,5,k3\n")
    table = read_table(Path("t.csv"), ReadOptions(key_column="key"))
    assert table.header == ["name", "7", "3", "my_key"] and table.line_numbers == [3, 4, 5]
