"""Encode columns as a numeric matrix, without row numbers and IDs, which can leak the target."""

import collections
import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxmc._encoding import (
    MIN_IDENTIFIER_ROWS,
    encode_levels,
    expand_levels,
    get_level_width,
    is_mostly_distinct,
    needs_indicator,
)
from jaxmc.cli.columns import is_text
from jaxmc.cli.messages import CommandError, format_list

_CONSTANT, _IGNORED = "empty or constant", "asked for by --ignore"
_ENTITY = (
    "(row|line|record|case|obs|observation|entry|serial|sample|subject|patient|participant|user|"
    "customer|client|member|account|employee|student|passenger|order|invoice|ticket|item|product|"
    "policy|ref|reference|phone|loan|application|card|transaction|specimen|respondent)"
)
_ID_NAME = re.compile(rf"(.* )?(id|uid|uuid|guid)( \d+)?|id .*|identifier|{_ENTITY}id")
# These can also name measurements, so the values must be distinct too.
_COUNTER_NAME = re.compile(
    rf"({_ENTITY} ?)?(no|nr|num|number|idx|index|key|code|#)|"
    rf".* (no|nr|key|code|#)|{_ENTITY}|level 0"
)
# Measurements by which tables are often sorted.
_MEASUREMENT_NAME = re.compile(
    r"\b(year|month|week|day|date|hour|minute|second|time|age|duration|temperature|temp|dose|depth|"
    r"distance|height|length|width|weight|size|speed|price|amount|population|score|"
    r"income|salary|revenue|sales|cost|balance|area|volume|mass|mileage|altitude|elevation)s?\b"
)
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_MIN_MONOTONICITY = 0.8  # the fraction of steps in one direction, minus that in the other


class _Imputation(NamedTuple):
    code: float  # above the column's maximum, where a tree can split it off
    median: float


@dataclasses.dataclass(frozen=True)
class Features:
    """One finite float vector per column, which `to_matrix` expands with indicators."""

    values: dict[str, np.ndarray]  # for a text column, level indices by descending frequency
    level_counts: dict[str, int]  # of the text columns
    missing_counts: dict[str, int]  # of the numeric columns with missing values
    imputations: dict[str, _Imputation]  # of the numeric columns with a missing-value indicator
    excluded: dict[str, str]  # the reason for each column that is not used

    def get_width(self, name: str) -> int:
        """Return the number of matrix columns that encode column `name`."""
        if name in self.imputations:
            return 2
        return get_level_width(self.level_counts.get(name, 0))

    def list_identifiers(self) -> list[str]:
        return [
            name for name, reason in self.excluded.items() if reason not in (_CONSTANT, _IGNORED)
        ]

    def to_matrix(self) -> np.ndarray:
        """Return `[rows, sum of widths]` floats."""
        blocks = []
        for name, column in self.values.items():
            if imputation := self.imputations.get(name):
                is_missing = column == imputation.code
                blocks += [np.where(is_missing, imputation.median, column), is_missing]
            elif name in self.level_counts:
                blocks.append(expand_levels(column, self.level_counts[name]))
            else:
                blocks.append(column)
        return np.column_stack(blocks).astype(float, copy=False)

    def format_notes(self) -> list[str]:
        names_by_reason = collections.defaultdict(list)
        for name, reason in self.excluded.items():
            names_by_reason[reason].append(name)
        lines = [
            f"Left out {format_list(names)}: {reason}." for reason, names in names_by_reason.items()
        ]
        if self.list_identifiers():
            lines.append("To learn from such a column, give --use COLUMN.")
        if self.missing_counts:
            names = format_list(self.missing_counts)
            lines.append(f"Filled missing values with the median in {names}.")
        if self.imputations:
            lines.append(f"Added a missing-value indicator to {format_list(self.imputations)}.")
        return lines


def build_features(
    columns: dict[str, np.ndarray], rows: np.ndarray, choices: Mapping[str, bool]
) -> Features:
    """Encode `rows` of `columns`. `choices` is True for --use columns, and False for --ignore."""
    ignored = [name for name, is_used in choices.items() if not is_used]
    features = Features({}, {}, {}, {}, dict.fromkeys(ignored, _IGNORED))
    for name, full_column in columns.items():
        column = full_column[rows]
        present = column if is_text(column) else column[~np.isnan(column)]
        missing_count = len(column) - len(present)
        has_indicator = needs_indicator(missing_count, len(column))
        if not (has_indicator or np.any(present != present[:1])):
            features.excluded[name] = _CONSTANT
        elif name not in choices and (reason := detect_identifier(name, full_column)):
            features.excluded[name] = reason
        elif is_text(column):
            indices, levels = encode_levels(column.tolist())
            features.values[name], features.level_counts[name] = indices.astype(float), len(levels)
        elif missing_count:
            fill_value = median = float(np.median(present))
            if has_indicator:
                fill_value = present.max() + (np.ptp(present) or abs(median) + 1)
                features.imputations[name] = _Imputation(fill_value, median)
            features.values[name] = np.where(np.isnan(column), fill_value, column)
            features.missing_counts[name] = missing_count
        else:
            features.values[name] = column
    if not features.values:
        raise CommandError(" ".join(["No column is left to learn from.", *features.format_notes()]))
    return features


def detect_identifier(name: str, column: np.ndarray) -> str | None:
    """Return the reason to treat `column` as a row number or an ID, or None."""
    words = _split_words(name)
    values = column[column != ""] if is_text(column) else column[~np.isnan(column)]
    if not is_text(column) and np.any(values % 1):
        return None
    if _ID_NAME.fullmatch(words):
        return "named like an ID"
    distinct_count = len(set(values.tolist()))
    is_distinct = is_mostly_distinct(distinct_count, len(values))
    is_counter = not is_text(values) and _is_counter(values)
    # The index of concatenated tables restarts, so its values repeat.
    if _UNNAMED.fullmatch(name) and (is_distinct or is_counter):
        return "an unnamed index"
    if not is_distinct:
        return None
    if is_text(column):
        return "text that differs in nearly every row"
    if _COUNTER_NAME.fullmatch(words):
        return "named like an ID"
    if _MEASUREMENT_NAME.search(words):
        return None
    if is_counter:
        return "counts up like a row number"
    # Measurements in so narrow a range would have about ten ties.
    max_range = max(1.1, distinct_count / 20) * distinct_count
    if distinct_count == len(values) and np.ptp(values) + 1 < max_range:
        return "whole numbers that never repeat, like an ID"
    return None


def may_be_sorted_identifier(name: str, column: np.ndarray) -> bool:
    """Whether `column` holds distinct integers in order, and its name is not a measurement's."""
    if is_text(column) or _MEASUREMENT_NAME.search(_split_words(name)):
        return False
    values = column[~np.isnan(column)]
    return bool(
        len(values) >= MIN_IDENTIFIER_ROWS
        and abs(np.mean(np.sign(np.diff(values)))) > _MIN_MONOTONICITY
        and not np.any(values % 1)
        and is_mostly_distinct(len(np.unique(values)), len(values))
    )


def may_be_measurement(name: str, column: np.ndarray) -> bool:
    """Whether a column that `detect_identifier` reports could be a measurement."""
    if is_text(column) or _ID_NAME.fullmatch(_split_words(name)) or _UNNAMED.fullmatch(name):
        return False
    return bool(np.nanmin(column) > 1 or not _is_counter(column))


def _split_words(name: str) -> str:
    """Convert snake case or camel case to lowercase words separated by spaces."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _is_counter(values: np.ndarray) -> bool:
    """Whether most steps are +1, or most are -1."""
    steps = np.diff(values)
    return 2 * max(np.sum(steps == 1), np.sum(steps == -1)) > len(steps)
