"""The commands' options and their help."""

import argparse
import codecs
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jaxmc
from jaxmc.cli.messages import escape_controls

METRICS = {  # the first of each is the default
    "classification": (
        *("accuracy", "balanced_accuracy", "f1", "f1_macro"),
        *("roc_auc", "neg_log_loss"),
    ),
    "regression": (
        *("r2", "neg_mean_absolute_error"),
        *("neg_mean_squared_error", "neg_root_mean_squared_error"),
    ),
}
_MAIN_EXAMPLES = """\
  jaxmc demo
  jaxmc select patients.csv --target outcome
  jaxmc label parts.xlsx --classes good,faulty"""
_SELECT_EXAMPLES = """\
  jaxmc select patients.csv --target outcome
  jaxmc select houses.parquet --target price --model knn --max-features 5 --json
  jaxmc select survey.xlsx --target churn --time-limit 60 --output fewer.xlsx --plot why.png"""
_LABEL_EXAMPLES = """\
  jaxmc label parts.csv --classes good,faulty      answer row by row; run it again to go on
  jaxmc label parts.csv --batch next.xlsx          write 20 rows to label in a spreadsheet
  jaxmc label parts.csv --read next.xlsx           take their labels
  jaxmc label parts.csv --predictions all.csv      predict every row"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {escape_controls(message)}. See '{self.prog} --help'.\n")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        "jaxmc",
        **_build_help_options(
            "Search for which columns to use and which rows to label", _MAIN_EXAMPLES
        ),
    )
    parser.add_argument("--version", action="version", version=f"jaxmc {jaxmc.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")

    def add_command(name: str, summary: str, examples: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, **_build_help_options(summary, examples))
        command.add_argument(
            "--seed", type=_parse_seed, default=0, help="for every random choice (0)"
        )
        return command

    add_command("demo", "select, then label, on a breast-cancer table", "  jaxmc demo --seed 1")
    _add_select_arguments(
        add_command("select", "choose the columns that predict a target", _SELECT_EXAMPLES)
    )
    _add_label_arguments(add_command("label", "label the most informative rows", _LABEL_EXAMPLES))
    return parser.parse_args(arguments)


def _build_help_options(summary: str, examples: str) -> dict[str, Any]:
    return {
        "description": f"{summary[0].upper()}{summary[1:]}.",
        "epilog": f"examples:\n{examples}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # or --label would be an abbreviation of --labels
    }


def _add_select_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--task", choices=list(METRICS), help="by default, as the metric or the target suggests")
    add(
        "--model",
        choices=["linear", "ridge", "knn", "forest"],
        default="linear",
        help="linear, the default, is logistic regression for classes and ridge for numbers",
    )
    add(
        "--metric",
        choices=[name for names in METRICS.values() for name in names],
        metavar="NAME",
        help="; ".join(f"for {task}: {', '.join(names)}" for task, names in METRICS.items()),
    )
    add(
        "--min-features",
        type=_parse_feature_count,
        default=1,
        metavar="N",
        help="keep at least N columns",
    )
    add("--max-features", type=_parse_feature_count, metavar="N", help="keep at most N columns")
    add("--time-limit", type=_parse_seconds, metavar="SECONDS", help="for the whole command")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--output", type=Path, metavar="FILE", help="write the chosen columns and the target")
    add("--plot", type=Path, metavar="FILE", help="draw the search, as .png, .svg or .pdf")
    _add_table_arguments(parser)


def _add_label_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--classes", metavar="A,B", help="the labels to accept; remembered for the next run")
    add("--store", type=Path, metavar="FILE", help="where answers are kept (TABLE.jaxmc)")
    add = parser.add_argument_group("instead of asking row by row").add_argument
    add("--read", type=Path, metavar="FILE", help="take the labels in a batch or an export")
    add(
        "--read-encoding",
        type=_parse_encoding,
        default="utf-8",
        metavar="NAME",
        help="of the file for --read (utf-8, which jaxmc writes)",
    )
    add("--batch", type=Path, metavar="FILE", help="write rows to label in a spreadsheet")
    add("--batch-size", type=_parse_batch_size, metavar="N", help="how many (20)")
    add("--labels", type=Path, metavar="FILE", help="write the labelled rows")
    add("--matched-only", action="store_true", help="omit labels that match no row from --labels")
    add("--predictions", type=Path, metavar="FILE", help="write every row with its prediction")
    _add_table_arguments(parser)


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table", type=Path, metavar="TABLE", help="CSV or TSV, compressed or not, Parquet or xlsx"
    )
    add = parser.add_argument_group("reading the table").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("--ignore", **repeated, help="do not learn from this column; may be repeated")
    add("--use", **repeated, help="learn from one that looks like an ID, or was ignored earlier")
    add("--sheet", metavar="NAME", help="of a workbook (the first)")
    add(
        "--delimiter",
        type=_parse_delimiter,
        metavar="CHAR",
        help="one character, or tab (detected)",
    )
    add(
        "--header-row",
        type=_parse_header_lines,
        metavar="LINE",
        help="the header's line, a range such as 1-2 to join lines, or none (detected)",
    )
    add(
        "--footer-rows",
        type=_parse_row_count,
        metavar="N",
        help="skip the last N rows; 0 keeps totals and notes as data (detected)",
    )
    add(
        "--quotes",
        choices=["standard", "literal"],
        help='whether " encloses fields, or is part of the text (standard, unless ambiguous)',
    )
    add("--text", **repeated, help="read this column as categories, exactly as written")
    add("--decimal", choices=["point", "comma"], help="for numbers such as 1,234 (detected)")
    add("--encoding", type=_parse_encoding, default="utf-8", metavar="NAME", help="of text (utf-8)")


def _parse_integer(text: str, minimum: int, maximum: int) -> int:
    if not (text.isdecimal() and minimum <= int(text) <= maximum):
        raise argparse.ArgumentTypeError(f"must be an integer from {minimum} to {maximum}")
    return int(text)


def _parse_seed(text: str) -> int:
    return _parse_integer(text, 0, 2**32 - 1)


def _parse_feature_count(text: str) -> int:
    return _parse_integer(text, 1, 100_000)


def _parse_batch_size(text: str) -> int:
    return _parse_integer(text, 1, 10_000)  # as `ActiveLearner.ask`, whose import would slow --help


def _parse_row_count(text: str) -> int:
    return _parse_integer(text, 0, 1_000_000)


def _parse_header_lines(text: str) -> range:
    if text.lower() in ("none", "0"):
        return range(0)
    if match := re.fullmatch(r"([1-9][0-9]*)(?:-([0-9]+))?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= last:
            return range(first, last + 1)
    raise argparse.ArgumentTypeError("must be a line number, a range such as 1-2, or none")


def _parse_seconds(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < math.inf):
        raise argparse.ArgumentTypeError("must be a number of seconds, above 0")
    return float(text)


def _parse_delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", r"\t") else text
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise argparse.ArgumentTypeError("must be one character other than a quote, or tab")
    return delimiter


def _parse_encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding of text") from error
    return codecs.lookup(text).name
