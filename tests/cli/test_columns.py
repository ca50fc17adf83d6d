import pytest

from jaxmc.cli.messages import CommandError
from tests.cli.parsing import parse_file


def parse_cells(cells, options=""):
    content = "row\tvalue\n" + "".join(f"{row}\t{cell}\n" for row, cell in enumerate(cells))
    return parse_file(content, f"--delimiter tab {options}")["value"]


def test_ambiguous_number_follows_option_or_other_columns():
    assert parse_file("a;b\n1,234;x\n2,345;y\n", "--decimal point")["a"] == [1234, 2345]
    assert parse_file("a;b\n1.234;0,5\n2.345;1,5\n")["a"] == [1234, 2345]
    assert parse_file("a,b\n1.234,1_2\n2.345,3_4\n") == {"a": [1.234, 2.345], "b": ["1_2", "3_4"]}


@pytest.mark.parametrize(("mark", "expected"), [("comma", 48_000), ("point", 48)])
def test_ungrouped_thousands_do_not_determine_decimal_mark(mark, expected):
    prices = parse_file("price;kind\n950;a\n1200;b\n12.500;a\n48.000;b\n", f"--decimal {mark}")
    assert prices["price"][1::2] == [1200, expected]


@pytest.mark.parametrize(
    "template",
    ["{}kg", "{} km/h", "CHF {}", "{} years", "{} miles per hour", "{} x10^9/L", "{} (kg)"],
)
def test_column_with_one_unit_is_numeric(template):
    cells = [template.format(number).replace("1 years", "1 year") for number in range(30)]
    assert parse_cells(cells) == list(range(30))


@pytest.mark.parametrize(
    "templates", [("{}kg", "{}lb"), ("${}", "€{}"), ("{} EUR", "USD {}", "£{}"), ("{}", "{}k")]
)
def test_mixed_units_are_refused_unless_read_as_text(templates):
    cells = [templates[number % len(templates)].format(number) for number in range(18)]
    with pytest.raises(CommandError, match=r"mixes units or currencies.*line 3 holds.*--text"):
        parse_cells(cells)
    assert parse_cells(cells, "--text value") == cells


def test_frequent_placeholder_among_numbers_is_refused():
    with pytest.raises(CommandError, match="line 4 holds '<5'"):
        parse_cells(["<5" if number % 3 == 2 else number + 0.5 for number in range(60)])


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "4+"] * 5,
        ["500 g", "1 kg"] * 10,
        [f"{number}{'ABC'[number % 3]}" for number in range(30)],
        [f"PC {number}" if number % 3 == 1 else str(number) for number in range(30)],
        [f"{30 + number}{'BCD'[number % 3]}" for number in range(30)],
        ["AA", "Aa", "aa"] * 5,
    ],
)
def test_codes_stay_text(cells):
    assert parse_cells(cells) == cells


def test_spellings_merge_into_most_frequent(capsys):
    cells = ["Good", "good", "good", "GOOD", "good.", "\uff47ood", "bad", "bad", "Bad", "#REF!"]
    assert parse_cells(cells) == ["good"] * 6 + ["bad"] * 3 + [""]
    assert "read 'Good' as 'good'" in capsys.readouterr().err
    assert parse_cells(cells, "--text value") == cells


@pytest.mark.parametrize(("row", "option"), [(0, "--header-row"), (29, "--footer-rows")])
def test_error_in_first_or_last_row_names_layout_option(row, option):
    with pytest.raises(CommandError, match=option):
        parse_cells(["1000 t" if index == row else index + 0.5 for index in range(30)])
