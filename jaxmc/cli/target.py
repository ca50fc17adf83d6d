"""The column to predict: its usable rows, its task and its metric."""

import dataclasses

import numpy as np

from jaxmc._encoding import encode_levels
from jaxmc.cli.arguments import METRICS
from jaxmc.cli.cells import detect_unit, is_missing, is_no_answer, is_spreadsheet_error
from jaxmc.cli.columns import is_text
from jaxmc.cli.messages import CommandError, format_count, format_list, print_note, quote_value
from jaxmc.cli.read import TextTable

OUTER_FOLDS = 5
_MIN_ROWS = 15
_MAX_INTEGER_CLASSES = 20
_MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Target:
    rows: np.ndarray  # the indices of the rows that have a target value
    y: np.ndarray  # classes are numbered by descending frequency, so the rarer of two is positive
    classes: list[str] | None  # None for regression
    metric: str

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    @property
    def is_sorted(self) -> bool:
        """Whether each class is one block of rows, or a numeric target is monotonic."""
        steps = np.diff(self.y)
        if self.classes is not None:
            return int(np.count_nonzero(steps)) < len(self.classes)
        return bool(np.all(steps >= 0) or np.all(steps <= 0))


def build_target(
    table: TextTable, name: str, column: np.ndarray, task: str | None, metric: str | None
) -> Target:
    """Build the target from the parsed `column`. A `task` or `metric` of None is inferred."""
    is_literal = name in map(table.find_column, table.options.text_columns)
    is_absent = _find_missing_labels(column, is_literal) if is_text(column) else np.isnan(column)
    rows, absent_rows = np.flatnonzero(~is_absent), np.flatnonzero(is_absent).tolist()
    y, cells = column[rows], table.columns[name]
    if absent_rows:
        markers = sorted({cells[row].strip() for row in absent_rows} - {""})
        print_note(
            f"Left out {format_count(len(absent_rows), 'row')} with no target, from "
            f"{table.locate_row(absent_rows[0])}."
            + (f" Read as missing: {format_list(markers)}." if markers else "")
            + (" To keep a marker as a class, give --text COLUMN." if markers else "")
        )
    if len(rows) < _MIN_ROWS:
        raise CommandError(
            f"Selecting needs {_MIN_ROWS} rows with a value of {quote_value(name)}; "
            f"{table.path} has {len(rows)}."
        )
    if np.all(y == y[0]):
        raise CommandError(f"The target {quote_value(name)} has the same value in every row.")

    metric_task = next((task for task, metrics in METRICS.items() if metric in metrics), None)
    if task and metric_task and task != metric_task:
        raise CommandError(f"The metric {metric} is for {metric_task}, not {task}.")
    task = task or metric_task or _infer_task(y)
    metric = metric or METRICS[task][0]
    if task == "regression":
        if is_text(y):
            raise CommandError(f"Regression needs numbers, but {quote_value(name)} holds text.")
        return Target(rows, y, None, metric)
    labels = y.tolist()
    if not is_text(y):
        cells_by_value = dict(zip(labels, (cells[row] for row in rows.tolist()), strict=True))
        names = {
            value: cell.strip() if detect_unit(cell) else repr(value).removesuffix(".0")
            for value, cell in cells_by_value.items()
        }
        labels = [names[value] for value in labels]
    indices, classes = encode_levels(labels)
    _check_classes(name, np.bincount(indices), classes, metric)
    is_multiclass_auc = metric == "roc_auc" and len(classes) > 2
    return Target(rows, indices, classes, "roc_auc_ovr" if is_multiclass_auc else metric)


def _find_missing_labels(column: np.ndarray, is_literal: bool) -> np.ndarray:
    if is_literal:
        return np.array([not label or is_spreadsheet_error(label) for label in column])
    labels = set(column.tolist())
    missing = set(filter(is_missing, labels))
    placeholders = set(filter(is_no_answer, labels)) - ({"-", "--"} if "+" in labels else set())
    if len(labels - missing - placeholders) > 1:  # otherwise they are classes, as in play/skip
        missing |= placeholders
    return np.array([label in missing for label in column])


def _infer_task(y: np.ndarray) -> str:
    if is_text(y):
        return "classification"
    distinct_count = len(np.unique(y))
    max_classes = min(_MAX_INTEGER_CLASSES, len(y) // OUTER_FOLDS)
    is_discrete = distinct_count <= max_classes and not np.any(y % 1)
    return "classification" if is_discrete or distinct_count == 2 else "regression"


def _check_classes(name: str, counts: np.ndarray, classes: list[str], metric: str) -> None:
    rare = [label for label, count in zip(classes, counts, strict=True) if count < OUTER_FOLDS]
    if len(classes) > _MAX_CLASSES or counts[1] < OUTER_FOLDS or 2 * len(classes) > counts.sum():
        raise CommandError(
            f"The target {quote_value(name)} has {len(classes):,} classes, such as "
            f"{quote_value(classes[-1])} with {format_count(counts[-1], 'row')}. It may have at "
            f"most {_MAX_CLASSES:,}, and two or more need {OUTER_FOLDS} rows each."
        )
    if metric == "f1" and len(classes) > 2:
        raise CommandError(f"f1 is for two classes, not {len(classes)}. Use f1_macro.")
    if rare and metric in ("roc_auc", "neg_log_loss"):
        raise CommandError(
            f"{metric} needs {OUTER_FOLDS} rows of each class, unlike {format_list(rare)}."
        )
    if rare:
        print_note(
            f"Classes with under {OUTER_FOLDS} rows, which may be misspelt: {format_list(rare)}."
        )
