"""Read a file into a `TextTable`: locate its header, and return named columns of text."""

import argparse
import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from jaxmc.cli.cells import (
    detect_unit,
    is_missing_number,
    is_number,
    normalize_text,
    parse_measurement,
)
from jaxmc.cli.footer import find_subtotal_rows, find_summary_rows
from jaxmc.cli.formats import PARQUET_SUFFIXES, ReadOptions, Row, read_rows
from jaxmc.cli.messages import (
    CommandError,
    format_count,
    format_list,
    print_note,
    quote_value,
    suggest_choice,
)

_SAMPLE_ROWS = 100
_TYPE_SAMPLE_CELLS = 12
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]+(?:\.[0-9]+)?\n)+")


class EmptyTableError(CommandError):
    """The file has no data rows."""


@dataclasses.dataclass(frozen=True)
class TextTable:
    """Every cell is text, as it is in the file."""

    path: Path
    header: list[str]  # the names in the file, which may be blank
    columns: dict[str, Sequence[str]]  # by normalized name
    line_numbers: list[int]  # of each row in the file
    delimiter: str | None  # None for Parquet and xlsx
    options: ReadOptions

    def __len__(self) -> int:
        return len(self.line_numbers)

    def find_column(self, name: str) -> str:
        """Return the column that matches `name` exactly, or else uniquely ignoring case."""
        name, names = normalize_text(name), list(self.columns)
        matches = [name] if name in names else [n for n in names if n.casefold() == name.casefold()]
        if len(matches) != 1:
            raise CommandError(
                f"There is no column {quote_value(name)}. {suggest_choice(name, names)}"
            )
        return matches[0]

    def locate_row(self, row: int) -> str:
        """Return the position in the file of the row at index `row`, such as "line 7"."""
        return f"{'line' if self.delimiter else 'row'} {self.line_numbers[row]}"

    def export_rows(self, names: Sequence[str], rows: Sequence[int]) -> list[list[str]]:
        """Return the original header and the given rows, for the columns in `names`."""
        original_names = dict(zip(self.columns, self.header, strict=True))
        columns = [self.columns[name] for name in names]
        header = [original_names[name] for name in names]
        return [header, *([column[row] for column in columns] for row in rows)]


def load_table(options: argparse.Namespace) -> TextTable:
    """Read the command's TABLE argument."""
    return read_table(options.table, ReadOptions.from_arguments(options))


def resolve_column_choices(table: TextTable, options: argparse.Namespace) -> dict[str, bool]:
    """Map each column in --use to True, and each in --ignore to False."""
    used, ignored = (map(table.find_column, names) for names in (options.use, options.ignore))
    return dict.fromkeys(used, True) | dict.fromkeys(ignored, False)


def read_table(path: Path, options: ReadOptions) -> TextTable:
    """Read `path`. An ambiguous layout raises `CommandError`, naming the option to give."""
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    if is_parquet and options.header_lines is not None:
        raise CommandError(f"--header-row does not apply to {path}: Parquet stores column names.")
    rows, delimiter = read_rows(path, options)
    if not rows:
        raise EmptyTableError(f"{path} is empty.")
    header, rows = (rows[0], rows[1:]) if is_parquet else split_header(path, rows, options)
    if options.footer_row_count:
        del rows[-options.footer_row_count :]
    detects_layout = not is_parquet and options.key_column is None
    if detects_layout:
        rows = _drop_repeated_headers(header, rows)
    if not rows:
        raise EmptyTableError(f"{path} has a header but no rows.")
    if delimiter and options.header_lines != range(0):
        header = _add_index_name(header, rows)

    header_line, names = header
    line_numbers = [line for line, _ in rows]
    malformed_rows = _find_malformed_rows(names, rows) if delimiter else {}
    columns: list[Sequence[str]] = list(
        itertools.zip_longest(*(cells for _, cells in rows), fillvalue="")
    )
    del rows
    columns += [("",) * len(line_numbers)] * (len(names) - len(columns))
    dropped: set[int] = set()
    if options.footer_row_count:
        dropped = find_subtotal_rows(columns)
    elif options.footer_row_count is None and options.key_column is None:
        dropped = find_summary_rows(path, columns, line_numbers)
    for row, cell_count in malformed_rows.items():
        if row not in dropped:
            raise CommandError(
                f"{path}, line {line_numbers[row]} has {format_count(cell_count, 'cell')}, but "
                f"line {header_line} has {len(names)}. Correct that line, or give --delimiter, "
                "--header-row or --footer-rows."
            )
    if dropped:
        print_note(
            f"Skipped {format_count(len(dropped), 'row')} of totals or notes, from line "
            f"{line_numbers[min(dropped)]}. To keep every row, give --footer-rows 0."
        )
        mask = [row not in dropped for row in range(len(line_numbers))]
        line_numbers = list(itertools.compress(line_numbers, mask))
        columns = [tuple(itertools.compress(column, mask)) for column in columns]

    names = names + [""] * (len(columns) - len(names))
    if delimiter and not options.delimiter:
        _check_delimiter(path, delimiter, names, columns)
    if detects_layout and options.header_lines is None:
        check_header(path, (header_line, names), columns, line_numbers[0])
    original_names, named_columns = _name_columns(path, names, columns)
    return TextTable(path, original_names, named_columns, line_numbers, delimiter, options)


def _drop_repeated_headers(header: Row, rows: list[Row]) -> list[Row]:
    """Concatenated files repeat their header."""
    names = header[1]
    kept = [row for row in rows if row[1] != names]
    if len(kept) == len(rows) or len(names) < 2 or any(map(is_number, names)):
        return rows
    if not any(is_number(cell) for _, cells in kept[:1] for cell in cells):
        return rows  # in a table of text, the first row may be data that recurs
    print_note(f"Skipped {format_count(len(rows) - len(kept), 'repetition')} of the header.")
    return kept


def _add_index_name(header: Row, rows: list[Row]) -> Row:
    """R's `write.table` writes a first column of row names that the header omits."""
    line, names = header
    if (
        all(len(cells) == len(names) + 1 for _, cells in rows)
        and any(cells[-1].strip() for _, cells in rows)
        and len({cells[0] for _, cells in rows}) == len(rows)
    ):
        print_note(f"The header on line {line} is one short: read the first column as row names.")
        return line, ["", *names]
    return header


def _find_malformed_rows(names: list[str], rows: list[Row]) -> dict[int, int]:
    """Map the index of each row whose cells may have shifted to its cell count."""
    width = len(names)
    named_width = max(index for index, name in enumerate(names) if name.strip()) + 1
    return {
        row: len(cells)
        for row, (_, cells) in enumerate(rows)
        if len(cells) != width and (len(cells) < named_width or any(map(str.strip, cells[width:])))
    }


def _check_delimiter(
    path: Path, delimiter: str, names: list[str], columns: list[Sequence[str]]
) -> None:
    for alternative in ";\t".replace(delimiter, ""):
        for name, cells in zip(names, columns, strict=True):
            if alternative in name.strip() and all(alternative in cell for cell in cells):
                raise CommandError(
                    f"{path} can be split at {delimiter!r} or at {alternative!r}. Say which "
                    "with --delimiter."
                )


def _name_columns(
    path: Path, names: list[str], columns: list[Sequence[str]]
) -> tuple[list[str], dict[str, Sequence[str]]]:
    """Return the original names, and the columns by normalized name. Drop blank columns."""
    entries = [
        (name, normalize_text(name) or f"Unnamed: {index}", column)
        for index, (name, column) in enumerate(zip(names, columns, strict=True))
        if normalize_text(name) or any(map(str.strip, column))
    ]
    counts = collections.Counter(name for _, name, _ in entries)
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise CommandError(
            f"{path} has several columns named {format_list(duplicates)}. Rename them, or give "
            "--header-row, such as 1-2 for a header of two rows."
        )
    return [name for name, _, _ in entries], {name: column for _, name, column in entries}


def split_header(path: Path, rows: list[Row], options: ReadOptions) -> tuple[Row, list[Row]]:
    """Return the header and the rows below it. A table with no header gets `column_1`, ..."""
    if options.key_column is not None:
        for index, (_, cells) in enumerate(rows[:_SAMPLE_ROWS]):
            if any(cell.strip().casefold().endswith(options.key_column) for cell in cells):
                return rows[index], rows[index + 1 :]
        return rows[0], rows[1:]
    lines = options.header_lines
    if lines is None:
        index = _count_title_rows(rows)
        if index:
            print_note(
                f"Read line {rows[index][0]} as the header, and skipped "
                f"{format_count(index, 'row')} above it. To change that, give --header-row."
            )
        return rows[index], rows[index + 1 :]
    if not lines:
        width = max(_measure_row(cells)[1] for _, cells in rows[:_SAMPLE_ROWS]) + 1
        return (rows[0][0], [f"column_{index + 1}" for index in range(width)]), rows
    end = next((index for index, (line, _) in enumerate(rows) if line >= lines.stop), len(rows))
    header_rows = [cells for line, cells in rows[:end] if line in lines]
    if not header_rows:
        raise CommandError(f"--header-row names line {lines.start}, which is empty in {path}.")
    return (lines.start, _join_header_rows(header_rows)), rows[end:]


def check_header(path: Path, header: Row, columns: list[Sequence[str]], next_line: int) -> None:
    """Refuse a detected header that may be data, or that may continue on `next_line`."""
    line, names = header
    units = [_sample_units(column[1:] or column) for column in columns]
    if _may_be_data(names, columns, units):
        raise CommandError(
            f"{path}, line {line} looks like data, not column names. If it is the header, give "
            f"--header-row {line}. If the file has no header, give --header-row none."
        )
    if (cell := _find_second_header(columns, units)) is not None:
        raise CommandError(
            f"{path}, line {next_line} holds {quote_value(cell)} and looks like a second header "
            f"row. Give --header-row {line}-{next_line} to join both, --header-row {next_line} to "
            f"use only that one, or --header-row {line} if it is data."
        )


def _measure_row(cells: list[str]) -> tuple[int, int]:
    """Return the count of non-empty cells, and the index of the last."""
    indices = [index for index, cell in enumerate(cells) if cell.strip()]
    return len(indices), indices[-1]


def _count_title_rows(rows: list[Row]) -> int:
    """A title row has fewer cells than the rows below it, and ends before they do."""
    extents = [_measure_row(cells) for _, cells in rows[:_SAMPLE_ROWS]]
    typical_count, typical_end = (
        sorted(values)[len(extents) * 3 // 4] for values in zip(*extents, strict=True)
    )
    index = next(
        index
        for index, (count, end) in enumerate(extents)
        if 2 * count > typical_count + (end < typical_end)
        or (count >= typical_count - 1 and end >= typical_end)
    )
    # A row that lacks only one name is the header if the row below it has numbers.
    is_below_header = index and extents[index - 1][0] >= max(typical_count - 1, 2)
    return index - 1 if is_below_header and any(map(is_number, rows[index][1])) else index


def _join_header_rows(rows: list[list[str]]) -> list[str]:
    """Join each column's names with spaces. A merged cell applies to every name below it."""
    if len(rows) == 1:
        return rows[0]
    names: list[str] = []
    previous = [""] * len(rows)
    for cells in itertools.zip_longest(*rows, fillvalue=""):
        parts = [cell.strip() for cell in cells]
        first_index = next((index for index, part in enumerate(parts) if part), 0)
        if any(previous[first_index:]):
            parts[:first_index] = previous[:first_index]
        names.append(" ".join(filter(None, parts)))
        previous = parts
    return names


def _sample_units(column: Sequence[str]) -> set[str]:
    """Return the units of a mostly numeric column, or an empty set for a text column."""
    if _PLAIN_NUMBERS.fullmatch("\n".join(column[:_TYPE_SAMPLE_CELLS]) + "\n"):
        return {""}  # the fast path for wide tables
    present = (cell for cell in column[:_SAMPLE_ROWS] if not is_missing_number(cell))
    units = [*map(detect_unit, itertools.islice(present, _TYPE_SAMPLE_CELLS))]
    numeric_units = [unit for unit in units if unit is not None]
    return set(numeric_units) if 2 * len(numeric_units) > len(units) else set()


def _is_categorical(column: Sequence[str]) -> bool:
    sample = column[:_SAMPLE_ROWS]
    return 4 * len(set(sample)) <= len(sample)


def _is_text_value(name: str, column: Sequence[str]) -> bool:
    """Whether `name` recurs in `column`, or is numbered as its cells are, like "part1"."""
    patterns = {re.sub(r"\d+", "0", cell) for cell in (name, *column[:_TYPE_SAMPLE_CELLS])}
    return len(patterns) == 1 or name in column


def _may_be_data(names: list[str], columns: list[Sequence[str]], units: list[set[str]]) -> bool:
    """Compare each name with the values below it."""
    numbers = []  # the numeric names of numeric columns
    word_count = 0  # the other names of numeric columns
    is_value = []  # for each text column that gives evidence, whether its name is like its cells
    is_recurring = True  # whether every numeric name is also a value of its column
    for name, column, column_units in zip(names, columns, units, strict=True):
        if not name.strip() or (column_units and is_missing_number(name)):
            continue
        measurement = parse_measurement(name, ".") or parse_measurement(name, ",")
        if measurement and measurement[1] in column_units:
            numbers.append(measurement[0])
            is_recurring &= name in column
        elif column_units:
            if name in column[:_SAMPLE_ROWS]:
                is_value.append(True)
            else:
                word_count += 1
        elif (is_match := _is_text_value(name, column)) or _is_categorical(column):
            is_value.append(is_match)
    if not numbers:
        has_marker = any(
            name.strip() and is_missing_number(name) for name in itertools.compress(names, units)
        )
        return not word_count and (has_marker or 2 * sum(is_value) >= max(len(is_value), 1))
    if word_count >= len(numbers) and not (is_value and all(is_value)):
        return False
    # pandas' default names, after an optional index column. A row of data can be 0, 1.
    default_names = [*map(str, range(len(names)))]
    if len(names) > 1 and names in (default_names, ["", *default_names[:-1]]):
        return names[-1] in columns[-1] and len(numbers) < 3
    # Wavelengths and years are monotonic. Another name must confirm that the row is a header.
    is_monotonic = min(numbers) >= 0 and sorted(set(numbers)) in (numbers, numbers[::-1])
    is_confirmed = word_count or (is_value and not is_recurring)
    return any(is_value) or not (len(numbers) > 1 and is_monotonic and is_confirmed)


def _find_second_header(columns: list[Sequence[str]], units: list[set[str]]) -> str | None:
    """Return a cell of the first row that suggests names or units in place of values."""
    words, value_count = [], 0
    is_all_text = not any(units)
    for column, column_units in zip(columns, units, strict=True):
        cell = column[0]
        if is_missing_number(cell) or not (
            column_units or (is_all_text and _is_categorical(column))
        ):
            continue
        if (column_units and detect_unit(cell) is not None) or column.count(cell) > 1:
            value_count += 1
        else:
            words.append(cell)
    return words[0] if len(words) > max(value_count, is_all_text) else None
