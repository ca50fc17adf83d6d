"""Find the rows that are not data: totals, subtotals and notes below the table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxmc.cli.cells import (
    DECIMAL_MARKS,
    detect_unit,
    is_missing_number,
    parse_measurement,
    parse_plain_numbers,
)
from jaxmc.cli.messages import CommandError, quote_value

_TOTAL_WORDS = (
    r"(grand |sub[- ]?|sous-)?(totals?|totale|totaal|totalt|totaux)|sum|summe|summa|suma|somme|"
    r"gesamt(summe|ergebnis)?|insgesamt|zwischensumme|razem|итого|всего|合计|合計|总计|小计|합계"
)
_TOTAL_STEMS = ("tota", "sum", "somme", "gesamt", "razem", "го", "计", "計", "계")  # noqa: RUF001
_TOTAL = re.compile(rf"\b({_TOTAL_WORDS})\b", re.IGNORECASE)
_TOTAL_LABEL = re.compile(rf"^\W*({_TOTAL_WORDS})\b|\b({_TOTAL_WORDS})\W*$", re.IGNORECASE)
_MEAN = re.compile("all|overall|averages?|avg|mean|median|mittelwert|moyenne", re.IGNORECASE)
_STATISTIC = re.compile(r"min(imum)?|max(imum)?|count|sd|std|std?\.? ?dev\.?", re.IGNORECASE)
_NOTE = re.compile(r"\S\s+\S|:|^\s*[*#`©]")
_NUMERIC_CHARACTERS = re.compile(r"[-+0-9.,eE ]+")
_MAX_FOOTER_ROWS = 20
_MAX_LABEL_LENGTH = 60
_MAX_CHECKED_COLUMNS = 32
_SAMPLE_ROWS = 20
_MIN_TERMS = 10  # fewer small counts add up by chance
_MIN_SUBTOTAL_FRACTION = 0.75  # of the labeled rows
_RELATIVE_TOLERANCE = 1e-3  # the terms of a total are often rounded
_MIN_OUTLIER_RATIO = 5  # of a total that is out of date, to its largest term


def find_summary_rows(
    path: Path, columns: list[Sequence[str]], line_numbers: Sequence[int]
) -> set[int]:
    """Return the indices of the rows to drop.

    A row is a total if its numbers are the sums of other rows. One that only resembles a
    total, or that is followed by more data, is ambiguous and raises `CommandError`.
    """
    row_count = len(line_numbers)
    tail_start = max(row_count - _MAX_FOOTER_ROWS, 1)
    end = row_count
    while end > tail_start and _is_note(columns, end - 1):
        end -= 1
    dropped = set(range(end, row_count))
    columns = [column[:end] for column in columns] if dropped else columns

    labeled = _find_total_labels(columns)
    start = end  # of the final run of rows that can belong to a footer
    while start > tail_start and (
        _get_summary_label(columns, start - 1) or _is_sparse(columns, start - 1)
    ):
        start -= 1
    footer = {row for row in range(start, end) if _get_summary_label(columns, row)}
    unlabeled = {row for row in (start - 1, start, end - 1) if 0 < row < end and row not in footer}
    unlabeled = {row for row in unlabeled if _is_extreme(columns, row)}
    summaries = _verify_summaries(columns, labeled, footer, unlabeled)
    first = min((row for row in summaries if row >= start - 1), default=end)
    dropped |= summaries | set(range(first, end))

    def build_error(row: int, reason: str) -> CommandError:
        return CommandError(
            f"{path}, line {line_numbers[row]} {reason}. Give --footer-rows {row_count - row} to "
            "skip from there to the end, or --footer-rows 0 if it is data."
        )

    if first == end and (row := max(summaries, default=0)) >= tail_start:
        raise build_error(row, "is a total, but more rows follow it")
    for row in sorted((footer | {row for row in labeled if row >= tail_start}) - dropped):
        label = _get_summary_label(columns, row)
        # "Max" can be a name, and "Total Recall" a title.
        is_name = _STATISTIC.fullmatch(label) and len(footer - dropped) == 1
        if _TOTAL.fullmatch(label) or (row in footer and not is_name):
            raise build_error(
                row, f"holds {quote_value(label)}, but not the total of the rows above it"
            )
    for row in sorted(unlabeled - dropped):
        if _is_near_total(columns, row):
            raise build_error(row, "is close to the total of the rows above it")
    return dropped


def find_subtotal_rows(columns: list[Sequence[str]]) -> set[int]:
    """Return the indices of the labeled rows that are sums, in a table without a footer."""
    return _verify_summaries(columns, _find_total_labels(columns), set(), set())


def _get_cells(columns: list[Sequence[str]], row: int) -> list[str]:
    return [cell for column in columns if (cell := column[row].strip())]


def _is_sparse(columns: list[Sequence[str]], row: int) -> bool:
    """Whether the row has at most half the cells of the fullest of the first rows."""
    first_rows = range(min(3, len(columns[0])))
    typical_count = max(len(_get_cells(columns, index)) for index in first_rows)
    return 2 * len(_get_cells(columns, row)) <= typical_count


def _is_note(columns: list[Sequence[str]], row: int) -> bool:
    """Whether the row is one unique phrase in the first column, as in `Source: ERP`."""
    cells = _get_cells(columns, row)
    if len(cells) != 1 or detect_unit(cells[0]) is not None or not _is_sparse(columns, row):
        return False
    first_column = next(column for column in columns if any(column))
    if cells[0] != first_column[row].strip() or first_column.count(first_column[row]) > 1:
        return False
    # In a column of phrases, such as names, one more phrase is a data row with missing values.
    is_unusual = not any(map(_NOTE.search, first_column[: min(row, _SAMPLE_ROWS) // 2 + 1]))
    return bool(_TOTAL.fullmatch(cells[0]) or (_NOTE.search(cells[0]) and is_unusual))


def _get_summary_label(columns: list[Sequence[str]], row: int) -> str:
    """Return the row's label, such as "Total 2024" or "Mean", if it is unique in its column."""
    for column in columns:
        label = column[row].strip(" :*")
        if not label[:1].isalpha() or len(label) > _MAX_LABEL_LENGTH:
            continue
        is_summary = _TOTAL.match(label) or _MEAN.fullmatch(label) or _STATISTIC.fullmatch(label)
        if is_summary and column.count(column[row]) == 1:
            return "" if _is_ordinary_row(columns, row) else label
    return ""


def _is_ordinary_row(columns: list[Sequence[str]], row: int) -> bool:
    """Whether the row has a category and moderate numbers. A summary has no category."""
    has_category = any(
        not is_missing_number(column[row])
        and detect_unit(column[row]) is None
        and 1 < column.count(column[row]) < len(column)
        for column in columns
    )
    return has_category and not _is_extreme(columns, row)


def _find_total_labels(columns: list[Sequence[str]]) -> set[int]:
    """Return the rows with a label that starts or ends with a word for a total."""
    rows: set[int] = set()
    for index, column in enumerate(columns):
        tail = "".join(column[-_MAX_FOOTER_ROWS:])
        if index > 0 and _NUMERIC_CHARACTERS.fullmatch(tail):
            continue
        cells = [cell for cell in set(column) if len(cell) <= _MAX_LABEL_LENGTH]
        text = "\n".join(cells).lower()
        if any(stem in text for stem in _TOTAL_STEMS):  # much faster than the pattern
            labels = set(filter(_TOTAL_LABEL.search, cells))
            rows.update(row for row, cell in enumerate(column) if cell in labels)
    return rows


def _parse_column(cells: Sequence[str]) -> np.ndarray:
    """Parse with the decimal mark that fits more cells. Other cells are NaN."""
    if (values := parse_plain_numbers(cells)) is not None:
        return values
    sample = [*cells[:_SAMPLE_ROWS], *cells[-_SAMPLE_ROWS:]]
    mark = max(DECIMAL_MARKS, key=lambda m: sum(bool(parse_measurement(c, m)) for c in sample))
    numbers = {cell: (parse_measurement(cell, mark) or [np.nan])[0] for cell in set(cells)}
    return np.array([numbers[cell] for cell in cells])


def _select_numeric_columns(columns: list[Sequence[str]], row: int) -> list[Sequence[str]]:
    selected = (column for column in columns if detect_unit(column[row]) is not None)
    return [column for column, _ in zip(selected, range(_MAX_CHECKED_COLUMNS), strict=False)]


def _is_extreme(columns: list[Sequence[str]], row: int) -> bool:
    """A cheap filter for an unlabeled total: half of its numbers exceed those above them."""
    windows = [
        np.nan_to_num(np.abs(_parse_column(column[max(row - _SAMPLE_ROWS, 0) : row + 1])))
        for column in _select_numeric_columns(columns, row)
    ]
    exceeds = [window[-1] > window[:-1].max(initial=0) for window in windows]
    return any(exceeds) and 2 * sum(exceeds) >= len(exceeds)


def _is_near_total(columns: list[Sequence[str]], row: int) -> bool:
    """Whether most numbers are outliers within a factor of 2 of the sum, as after a filter."""
    is_near = []
    for column in _select_numeric_columns(columns, row):
        *terms, total = np.nan_to_num(np.abs(_parse_column(column[: row + 1])))
        is_outlier = total > _MIN_OUTLIER_RATIO * max(terms)
        is_near.append(is_outlier and 0.5 * total < sum(terms) < 2 * total)
    return 2 * sum(is_near) > len(is_near)


def _verify_summaries(
    columns: list[Sequence[str]], labeled: set[int], footer: set[int], unlabeled: set[int]
) -> set[int]:
    """Return the candidate rows whose numbers are sums or means of the other rows.

    A row of `footer` needs one matching sum. Other candidates need more evidence.
    """
    rows = np.array(sorted(labeled | footer | unlabeled))
    numeric_columns = {
        id(column): column
        for row in rows[-3:].tolist()
        for column in _select_numeric_columns(columns, row)
    }
    if not numeric_columns:
        return set()
    values = np.column_stack([_parse_column(column) for column in numeric_columns.values()])
    is_present, values = ~np.isnan(values), np.nan_to_num(values)
    candidates = values[rows]  # [candidates, columns]
    is_data = np.ones((len(values), 1), bool)
    is_data[rows] = False

    def match(sums: np.ndarray, term_counts: np.ndarray, min_terms: int) -> np.ndarray:
        is_close = np.isclose(candidates, sums, rtol=_RELATIVE_TOLERANCE, atol=0)
        return is_close & (candidates != 0) & (term_counts >= min_terms)

    def is_majority(matches: np.ndarray) -> np.ndarray:
        return matches.any(axis=1) & (2 * matches.sum(axis=1) >= (candidates != 0).sum(axis=1))

    sums = np.cumsum(values * is_data, axis=0)
    counts = np.cumsum((values != 0) & is_data, axis=0)
    # A total is below its terms or above them. A candidate such as "Total Recall" can be a term.
    sums_above = np.cumsum(values, axis=0)[rows] - candidates
    term_counts = np.maximum(
        match(sums[-1], counts[-1], 2) * counts[-1],
        (match(sums[rows], counts[rows], 2) | match(sums_above, counts[rows], 2)) * counts[rows],
    )
    is_total = term_counts > 0
    group_sums = np.diff(sums[rows], axis=0, prepend=0)
    group_counts = np.diff(counts[rows], axis=0, prepend=0)
    is_subtotal = match(group_sums, group_counts, 1)
    means = sums[-1] / np.maximum((is_present & is_data).sum(axis=0), 1)
    is_mean = is_majority(match(means, counts[-1], 2))

    verified = np.isin(rows, list(footer)) & (is_total.any(axis=1) | is_mean)
    verified |= is_majority(is_total) & (term_counts.sum(axis=1) >= _MIN_TERMS)
    # Subtotals are accepted as a set, so a category such as "total loss" cannot pass by chance.
    is_labeled = np.isin(rows, list(labeled))
    subtotals = is_majority(is_subtotal) & is_labeled
    addition_count = np.sum((is_subtotal * (group_counts - 1))[subtotals])
    verified_count = np.sum((subtotals | verified) & is_labeled)
    if addition_count >= _MIN_TERMS and verified_count >= _MIN_SUBTOTAL_FRACTION * len(labeled):
        verified |= subtotals
    return set(rows[verified].tolist())
