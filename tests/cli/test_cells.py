import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.cli.cells import is_missing, parse_measurement, parse_quantity

CENTS = st.integers(-(10**12), 10**12)
MARKS = st.sampled_from([",.", ".,", " ,", "'."])  # thousands, decimal


def format_cents(cents, marks):
    return f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))


@given(CENTS, MARKS)
def test_locale_formats_round_trip(cents, marks):
    assert parse_quantity(format_cents(cents, marks), marks[1]) == (cents / 100, "")


@pytest.mark.parametrize(
    "template",
    [
        *("{}kg", "{} kg", "{} km/h", "{}°C", "{} m²", "{} µg/mL", "{} years", "{}%", '{}"'),
        *("${}", "{} €", "R$ {}", "CHF {}", "₹{}", "{} zł", "{} USD", "{} €/m2", "{} l/100km"),
    ],
)
@given(CENTS, MARKS)
def test_unit_does_not_change_value(template, cents, marks):
    value, unit = parse_measurement(template.format(format_cents(cents, marks)), marks[1])
    assert value == cents / 100
    assert unit == parse_measurement(template.format(1), ".")[1] != ""


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("($1,200.50)", -1200.5),
        ("-CHF 5", -5),
        ("(5kg)", -5),
        ("1e3kg", 1000),
        ("1,20,000", 120000),
    ],
)
def test_accounting_and_grouping_formats(cell, value):
    assert parse_measurement(cell, ".")[0] == value


@pytest.mark.parametrize("cell", ["INV 204", "A12", "12 Main Street", "5-10", "3x4", "1.2.3", "<5"])
def test_codes_are_not_measurements(cell):
    assert parse_measurement(cell, ".") is None


def test_spreadsheet_errors_are_missing_values():
    errors = ["#VALUE!", "#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#¡REF!", "#NV", "Err:502", "#####"]
    assert all(map(is_missing, errors))
    assert not any(map(is_missing, ["#4", "#hashtag", "#ff0000", "none", "-", "C#"]))
