"""Infer the type of each column, numeric or text, and the table's decimal mark."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmc.cli.cells import (
    DECIMAL_MARKS,
    is_currency,
    is_missing,
    is_missing_number,
    is_number,
    is_spreadsheet_error,
    normalize_text,
    parse_measurement,
    parse_plain_numbers,
)
from jaxmc.cli.messages import CommandError, format_list, print_note, quote_value
from jaxmc.cli.read import TextTable

_MAX_TYPO_FRACTION = 0.1  # more text than this among numbers suggests codes, such as "PC 17599"
_MAX_PLACEHOLDERS = 3  # distinct words among numbers, such as "n.d." and "<5"
_MAX_CATEGORICAL_NUMBERS = 10  # as in 1, 2, 3, 4+
_MAX_UNITS = 8  # more distinct suffixes than this suggest codes
_NON_ISO_DATE = re.compile(r"\d{1,4}([-/. ])\w{1,9}\1\d{1,4}( \d\d?:.*)?")


class _ParsedColumn(NamedTuple):
    """A column parsed with one decimal mark."""

    values: np.ndarray  # NaN where a cell is missing or invalid
    invalid_rows: np.ndarray  # text, or a number whose unit is not the most frequent
    unit_counts: collections.Counter[str]


def parse_columns(table: TextTable, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return each column as floats with NaN for missing values, or as an object array of text."""
    text_names = set(map(table.find_column, table.options.text_columns))
    parsed = {name: _parse_column(table.columns[name]) for name in names if name not in text_names}
    known_marks = {
        mark
        for candidates in parsed.values()
        for mark, column in candidates.items()
        if mark and len(candidates) == 1 and not len(column.invalid_rows)
    }
    columns = {}
    for name in names:
        if name in text_names:
            columns[name] = np.array([*map(normalize_text, table.columns[name])], object)
            continue
        column = _resolve_decimal_mark(table, name, parsed[name], known_marks)
        is_numeric = _check_numeric(table, name, column)
        columns[name] = column.values if is_numeric else _merge_spellings(name, table.columns[name])
    return columns


def is_text(column: np.ndarray) -> bool:
    return column.dtype == object


def _parse_column(cells: Sequence[str]) -> dict[str, _ParsedColumn]:
    """Return the best parses by decimal mark: two if ambiguous, or "" if both marks agree."""
    if (values := parse_plain_numbers(cells)) is not None:
        column = _ParsedColumn(values, np.array([], int), collections.Counter())
        return {"." if np.any(values % 1 > 0) else "": column}
    cells = _remove_common_suffix(cells)
    counts = collections.Counter(cells)
    point = _parse_with_mark(cells, counts, ".")
    if not any(mark in "".join(counts) for mark in DECIMAL_MARKS):
        return {"": point}
    candidates = {".": point, ",": _parse_with_mark(cells, counts, ",")}
    if np.array_equal(point.values, candidates[","].values, equal_nan=True):
        return {"": point}
    minimum = min(len(column.invalid_rows) for column in candidates.values())
    return {
        mark: column for mark, column in candidates.items() if len(column.invalid_rows) == minimum
    }


def _remove_common_suffix(cells: Sequence[str]) -> Sequence[str]:
    """Remove a unit of any form, such as "miles per hour", if it follows every number."""
    present = {cell: cell.strip() for cell in set(cells) if not is_missing_number(cell)}
    suffix = min(present.values(), default="").lstrip("+-0123456789.,")
    is_unit = len(present) > 1 and any(map(str.isalpha, suffix)) and suffix[:1] not in "eE"
    if is_unit and all(
        t.endswith(suffix) and is_number(t[: -len(suffix)]) for t in present.values()
    ):
        return [present[cell].removesuffix(suffix) if cell in present else cell for cell in cells]
    return cells


def _parse_with_mark(
    cells: Sequence[str], counts: collections.Counter[str], mark: str
) -> _ParsedColumn:
    measurements = {cell: parsed for cell in counts if (parsed := parse_measurement(cell, mark))}
    unit_counts = collections.Counter[str]()
    for cell, (_, unit) in measurements.items():
        unit_counts[unit] += counts[cell]
    main_unit = max(unit_counts, key=unit_counts.__getitem__, default="")
    numbers = {cell: value for cell, (value, unit) in measurements.items() if unit == main_unit}
    invalid = {cell for cell in counts if cell not in numbers and not is_missing_number(cell)}
    return _ParsedColumn(
        np.array([numbers.get(cell, np.nan) for cell in cells]),
        np.flatnonzero([cell in invalid for cell in cells]),
        unit_counts,
    )


def _resolve_decimal_mark(
    table: TextTable, name: str, candidates: dict[str, _ParsedColumn], known_marks: set[str]
) -> _ParsedColumn:
    """Choose between the two meanings of 1,234 or 1.234, by --decimal or the other columns."""
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    if table.options.decimal:
        return candidates[table.options.decimal]
    point, comma = candidates["."], candidates[","]
    row = int(np.argmax(np.nan_to_num(point.values) != np.nan_to_num(comma.values)))
    cell = table.columns[name][row]
    expects_commas = table.delimiter == ";" or "," in known_marks
    if len(point.invalid_rows) or not ("," in cell or expects_commas):
        return point
    # The numeric cells of Parquet and xlsx are formatted with a point, whatever the text cells use.
    if known_marks == {"."} or (known_marks == {","} and table.delimiter):
        return candidates[min(known_marks)]
    raise CommandError(
        f"{quote_value(cell)} on {table.locate_row(row)}, in column {quote_value(name)}, may be "
        f"{point.values[row]:g} or {comma.values[row]:g}. Give --decimal point or --decimal comma."
    )


def _check_numeric(table: TextTable, name: str, column: _ParsedColumn) -> bool:
    """Return whether the column is numeric. Raise if it is numeric except for some cells."""
    cells, (values, invalid_rows, unit_counts) = table.columns[name], column
    numbers = values[~np.isnan(values)]
    if not len(invalid_rows):
        return len(numbers) == len(cells) or bool(np.any(numbers != numbers[:1]))
    cell = cells[invalid_rows[0]]
    location = f"{table.locate_row(invalid_rows[0])} holds {quote_value(cell)}"
    alternatives = "give --text COLUMN to read it as categories, or --ignore COLUMN."
    if invalid_rows[-1] == 0:
        alternatives += " If that row is part of the header, give --header-row, such as 1-2."
    elif len(cells) - invalid_rows[0] == len(invalid_rows):
        alternatives += " If that row is part of a footer, give --footer-rows."
    if _has_mixed_units(cells, column):
        units = format_list(unit or "no unit" for unit in unit_counts)
        raise CommandError(
            f"Column {quote_value(name)} mixes units or currencies ({units}): {location}. "
            f"Convert it to one unit, {alternatives}"
        )
    is_continuous = len(np.unique(numbers)) > _MAX_CATEGORICAL_NUMBERS
    if is_continuous and (
        len(invalid_rows) <= max(1, _MAX_TYPO_FRACTION * len(numbers))
        or len({cells[row] for row in invalid_rows}) <= _MAX_PLACEHOLDERS
    ):
        raise CommandError(
            f"Column {quote_value(name)} holds numbers or dates, but {location}. Correct or empty "
            f"such cells, {alternatives}"
        )
    if len(numbers) > len(invalid_rows) or is_continuous:
        print_note(f"Read {quote_value(name)} as text, not numbers, because {location}.")
    elif _NON_ISO_DATE.fullmatch(cell.strip()):
        print_note(
            f"Read {quote_value(name)} as text, because {location}. Write dates as 2024-01-31."
        )
    return False


def _has_mixed_units(cells: Sequence[str], column: _ParsedColumn) -> bool:
    values, invalid_rows, unit_counts = column
    present_count = np.count_nonzero(~np.isnan(values)) + len(invalid_rows)
    if len(unit_counts) < 2 or unit_counts.total() < (1 - _MAX_TYPO_FRACTION) * present_count:
        return False
    letters = {
        ord(unit.lower())
        for unit in unit_counts
        if len(unit) == 1 and unit.isascii() and unit.isalpha()
    }
    if any(letter + 1 in letters for letter in letters):
        return False  # seats, sizes or house numbers, such as 12A and 12B
    if len(unit_counts) > _MAX_UNITS and not any(map(is_currency, unit_counts)):
        return False
    return len(set(cells)) > _MAX_CATEGORICAL_NUMBERS


def _merge_spellings(name: str, cells: Sequence[str]) -> np.ndarray:
    """Replace values that differ in case, character width or a final period by the most frequent.

    A spreadsheet error becomes an empty cell.
    """
    texts, merged, spellings = {}, {}, dict[str, str]()
    for cell, _ in collections.Counter(cells).most_common():
        text = texts[cell] = "" if is_spreadsheet_error(cell) else normalize_text(cell)
        key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".") or text
        merged[cell] = spellings.setdefault(key, text)
    if sum(not is_missing(text) for text in spellings.values()) < 2:
        merged = texts  # case is the only difference, as in the genotypes AA, Aa and aa
    if merged != texts:
        cell = next(cell for cell in texts if merged[cell] != texts[cell])
        print_note(
            f"In {quote_value(name)}, read {quote_value(texts[cell])} as "
            f"{quote_value(merged[cell])}. To keep spellings apart, give --text COLUMN."
        )
    return np.array([merged[cell] for cell in cells], object)
