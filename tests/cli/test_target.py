import pytest

from jaxmc.cli.columns import parse_columns
from jaxmc.cli.target import build_target
from tests.cli.parsing import read_file


def parse_target(cells, options=""):
    table = read_file(
        "row,y\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)), options
    )
    return build_target(table, "y", parse_columns(table, ["y"])["y"], None, None)


@pytest.mark.parametrize("classes", [["good", "bad"], ["0", "1"], ["1st", "2nd"]])
@pytest.mark.parametrize(
    "marker",
    [
        "#VALUE!",
        "#DIV/0!",
        "#NAME?",
        "Err:502",
        "NA",
        "?",
        "-",
        "#VALUE",
        "#N/A N/A",
        "Skip",
        "??",
        "tbd",
    ],
)
def test_missing_marker_is_not_a_class(classes, marker, capsys):
    target = parse_target([*classes, marker] * 10)
    assert target.classes == classes and target.y.tolist() == [0, 1] * 10
    assert target.rows.tolist() == [row for row in range(30) if row % 3 < 2]
    assert f"10 rows with no target, from line 4. Read as missing: '{marker}'" in (
        capsys.readouterr().err
    )


def test_letter_case_does_not_split_a_class():
    target = parse_target(["yes", "no", "yes", "no", "YES", "No"] * 5)
    assert target.classes == ["yes", "no"] and target.y.tolist() == [0, 1] * 15


@pytest.mark.parametrize(
    "classes", [["+", "-", "++"], ["x", "-"], ["play", "skip"], ["none", "mild", "severe"]]
)
def test_placeholders_can_be_classes(classes):
    assert parse_target(classes * 10).classes == classes


def test_text_option_keeps_missing_marker_as_class():
    assert parse_target(["NA", "EU", "#REF!", ""] * 10, "--text y").classes == ["NA", "EU"]


def test_missing_marker_does_not_merge_genotypes():
    assert parse_target(["AA", "Aa", "aa", "NA"] * 10).classes == ["AA", "Aa", "aa"]
