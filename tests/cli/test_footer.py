from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmc.cli.messages import CommandError
from tests.cli.parsing import CLEAN, EXPECTED, GERMAN, parse_file, read_file

VALUES = np.random.default_rng(0).integers(100, 999, (30, 3))


def format_row(name, values):
    return ",".join(map(str, [name, *values])) + "\n"


HEADER = "name,a,b,c\n"
LINES = [format_row(f"part{index}", values) for index, values in enumerate(VALUES)]
TABLE = HEADER + "".join(LINES)
TOTAL = format_row("Total", VALUES.sum(axis=0))
MEAN = format_row("Average", VALUES.mean(axis=0).round(1))
GROUPS = [
    "".join(LINES[start : start + 10])
    + format_row(f"Region {start} total", VALUES[start : start + 10].sum(axis=0))
    for start in (0, 10, 20)
]
FILES = {
    "total": TABLE + TOTAL,
    "total above note": TABLE + TOTAL + "Source: ERP,,,\n",
    "total above short notes": TABLE + TOTAL + "\nSource: ERP\nConfidential\nPage,1\n",
    "note": TABLE + "* provisional figures\n",
    "unlabelled total": TABLE + format_row("", VALUES.sum(axis=0)),
    "unknown label": TABLE + format_row("Yhteensä", VALUES.sum(axis=0)) + "Source: ERP\n",
    "one sum": TABLE + f"TOTAL:,,{VALUES[:, 1].sum()},\n",
    "uncalculated formulas": TABLE + "Total,,,\n",
    "mean": TABLE + MEAN,
    "statistics": TABLE + MEAN + TOTAL + format_row("Max", VALUES.max(axis=0)),
    "standard deviation": TABLE + TOTAL + MEAN + "Std. Dev.,251,263,240\n",
    "pivot margin": TABLE + MEAN.replace("Average", "All"),
    "total first": HEADER + TOTAL + "".join(LINES),
    "subtotals": HEADER + "".join(GROUPS),
    "subtotals and total": HEADER + "".join(GROUPS) + TOTAL + "Source: ERP\n",
}


@pytest.mark.parametrize("variant", FILES)
def test_summary_rows_are_dropped(variant, capsys):
    columns = parse_file(FILES[variant])
    assert [columns[name] for name in "abc"] == VALUES.T.tolist()
    assert "--footer-rows 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "Total,506,\n",
        CLEAN + "3011.25,506,Total\n",
        GERMAN + "3.011,25;;Summe\nStand: Mai\n",
    ],
)
def test_label_may_be_in_any_column(content):
    assert parse_file(content) == EXPECTED


def test_unverified_total_is_refused_until_declared():
    content = TABLE + "Total,5,6,7\nSource: ERP,,,\n"
    with pytest.raises(CommandError, match=r"line 32 holds 'Total'.*--footer-rows 2"):
        read_file(content)
    assert parse_file(content, "--footer-rows 2")["a"] == VALUES[:, 0].tolist()
    assert len(read_file(content, "--footer-rows 0")) == 32


@pytest.mark.parametrize(
    "content",
    [
        TABLE.replace("part7,", "Total Recall,"),
        TABLE.replace("part29,", "Max,"),
        TABLE.replace("part3,", "average,").replace("part29,", "average,"),
        TABLE.replace("part3,", "total loss,").replace("part29,", "total loss,"),
        TABLE.replace(LINES[-1], "part29,,,\n"),
        TABLE.replace(LINES[-1], "part29,90000,90000,90000\n"),
        TABLE.replace("part", "Part no ").replace(LINES[-1][6:], ",,,\n"),
    ],
)
def test_data_rows_are_kept(content):
    assert len(read_file(content)) == 30


@given(st.integers(0, 2**32 - 1), st.integers(15, 60), st.integers(2, 6))
def test_only_the_total_is_dropped_from_random_table(seed, row_count, column_count):
    values = np.random.default_rng(seed).normal(5, 4, (row_count, column_count))
    content = format_row("name", [f"x{index}" for index in range(column_count)])
    content += "".join(format_row(f"r{index}", row.round(4)) for index, row in enumerate(values))
    expected = list(range(2, row_count + 2))
    assert read_file(content).line_numbers == expected
    total = format_row("", values.sum(axis=0).round(4))
    assert read_file(f"{content}{total}Source: ERP\n").line_numbers == expected


@given(st.integers(0, 2**32 - 1), st.integers(20, 60), st.integers(1, 3))
def test_small_counts_with_summary_words_are_kept(seed, row_count, column_count):
    generator = np.random.default_rng(seed)
    labels = generator.permutation(["total loss", "average", "repair", "the sum due"] * row_count)
    counts = generator.poisson(1, (4 * row_count, column_count))
    header = format_row("claim", "abc"[:column_count])
    assert len(read_file(header + "".join(map(format_row, labels, counts, strict=True)))) == len(
        labels
    )


@pytest.mark.parametrize(
    "footer",
    [
        TOTAL + "Variance,251,263,240\n",
        format_row("", VALUES.sum(axis=0) + 2000) + "Source: ERP\n",
        format_row("Min", VALUES.min(axis=0)) + format_row("Max", VALUES.max(axis=0)),
    ],
)
def test_ambiguous_footer_is_refused(footer):
    with pytest.raises(CommandError, match=r"line 32 .*--footer-rows 2"):
        read_file(TABLE + footer)


def test_subtotals_are_dropped_above_declared_footer():
    columns = parse_file(HEADER + "".join(GROUPS) + "Total,5,6,7\n", "--footer-rows 1")
    assert columns["a"] == VALUES[:, 0].tolist()


@pytest.mark.parametrize("name", ["average", "Total Energies", "Sum"])
def test_last_row_with_category_is_data(name):
    frame = pd.DataFrame({"name": [*(f"part{n}" for n in range(29)), name], "kind": [*"ab"] * 15})
    frame["size"] = [*VALUES[:29, 0], VALUES[:29, 0].mean()]
    assert parse_file(frame.to_csv(index=False))["name"] == frame["name"].tolist()


def test_total_is_dropped_from_parquet():
    Path("t.csv").write_text(TABLE + TOTAL)
    pd.read_csv("t.csv").to_parquet("t.parquet")
    assert parse_file(name="t.parquet")["a"] == VALUES[:, 0].tolist()
