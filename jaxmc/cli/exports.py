"""Write, read and safely replace batches and exports. Each carries the keys of its rows."""

import dataclasses
import hashlib
import json
import math
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxmc.cli.cells import is_skip
from jaxmc.cli.class_names import compute_class_key, is_possible_class
from jaxmc.cli.formats import ReadOptions, read_rows
from jaxmc.cli.labeled_table import LabeledTable
from jaxmc.cli.messages import CommandError, escape_controls, quote_value
from jaxmc.cli.read import TextTable, read_table
from jaxmc.cli.row_keys import (
    FORMAT_1_PREFIX,
    FORMAT_2_PREFIX,
    compute_row_keys,
    normalize_cell,
    normalize_columns,
)
from jaxmc.cli.snapshot import EncodedColumn, Snapshot, StoredRows, encode_columns
from jaxmc.cli.write import unescape_formula, write_table

MODEL_COLUMNS = "prediction", "confidence"
_LABEL_COLUMN, KEY_COLUMN = "label", "jaxmc_key"
_XLSX_ADDITION = re.compile(r"xl/(worksheets/(?!sheet1\.xml)[^/]+\.xml|.*comment|drawings/)", re.I)
_CSV_ROUNDING = 1e-8  # a spreadsheet saves about nine digits of a fraction


@dataclasses.dataclass(frozen=True)
class Export:
    """A batch or export as read from disk."""

    file: TextTable
    keys: list[str]
    label_cells: list[str]
    model_columns: dict[str, list[str]]
    data_columns: dict[str, list[str]]  # the table's columns, and any that the user added
    stored_cells: dict[str, dict[str, str]]  # by key


def write_export(
    path: Path,
    labeled: LabeledTable,
    rows: Sequence[int],
    *,
    model_columns: Mapping[str, Sequence[str]] | None = None,
    unmatched_labels: Mapping[str, str] | None = None,
) -> None:
    """Write the label, any `model_columns`, the table's columns and the key of each of `rows`.

    The rows of `unmatched_labels` follow with their stored cells, under their stored names.
    """
    table, labels = labeled.table, labeled.read_labels()
    model_columns, unmatched_labels = model_columns or {}, unmatched_labels or {}
    stored_cells = labeled.read_stored_cells(unmatched_labels)
    stored_names = dict.fromkeys(name for cells in stored_cells.values() for name in cells)
    former_names = [name for name in stored_names if name not in table.columns]
    names = [*table.columns, *former_names]
    header, *body = table.export_rows([*table.columns], rows)
    keys = [labeled.keys[row] for row in rows]

    added_names = [_find_unused_name(name, names) for name in (_LABEL_COLUMN, *model_columns)]
    lines = [[*added_names, *header, *former_names, _find_unused_name(KEY_COLUMN, names)]]
    padding = [""] * len(former_names)
    for row, key, cells, *model_cells in zip(
        rows, keys, body, *model_columns.values(), strict=True
    ):
        lines.append([labels.get(row, ""), *model_cells, *cells, *padding, key])
    for key, label in unmatched_labels.items():
        lines.append([label, *(stored_cells.get(key, {}).get(name, "") for name in names), key])
    write_table(path, lines, table.delimiter)

    digests = (compute_column_digest(keys, cells) for cells in model_columns.values())
    labeled.store.add_markers("model_column", *digests)
    labeled.store.add_markers("replaceable_file", compute_file_digest(path))
    labeled.store.add_markers("export_name", path.name)


def build_read_options(encoding: str) -> ReadOptions:
    """The table's other options describe its own layout, which an export does not share."""
    return ReadOptions(encoding=encoding, key_column=KEY_COLUMN)


def read_export(path: Path, labeled: LabeledTable, encoding: str = "utf-8") -> Export:
    """Read `path` with the table's reader, and find the current rows of its keys."""
    try:
        file = read_table(path, build_read_options(encoding))
    except CommandError as error:
        if not isinstance(error.__cause__, UnicodeError):
            raise
        raise CommandError(
            f"{path} is not {encoding} text. Give its --read-encoding, such as cp1252 or utf-16."
        ) from error
    columns = {
        name: [unescape_formula(cell.strip()) for cell in cells]
        for name, cells in file.columns.items()
    }
    # The added columns' names depend on the columns that the table had when the file was written.
    headers: set[Iterable[str]] = {tuple(labeled.table.columns)}
    key_name = _find_added_column(KEY_COLUMN, file, headers)
    keys = [key.lower() for key in columns.pop(key_name)] if key_name else []
    labeled.migrate_format_1_keys(keys)
    stored_cells = labeled.read_stored_cells(keys)
    headers |= {tuple(cells) for cells in stored_cells.values()}
    label_name = _find_added_column(_LABEL_COLUMN, file, headers)
    if not (key_name and label_name):
        expected = (
            _find_unused_name(n, labeled.table.columns) for n in (_LABEL_COLUMN, KEY_COLUMN)
        )
        raise CommandError(
            f"{path} needs the columns {' and '.join(map(quote_value, expected))}, as --batch "
            "writes them."
        )
    label_cells = columns.pop(label_name)
    model_names = {name: _find_added_column(name, file, headers) for name in MODEL_COLUMNS}
    model_columns = {name: columns.pop(found) for name, found in model_names.items() if found}
    export = Export(file, keys, label_cells, model_columns, columns, stored_cells)
    _match_unknown_keys(export, labeled)
    return export


def parse_answers(export: Export, labeled: LabeledTable) -> tuple[dict[str, str | None], list[str]]:
    """Return the new or changed answers by key, and the placeholders that were not stored.

    One invalid line rejects the whole file.
    """
    _check_label_column(export, labeled)
    class_names = labeled.read_class_names()
    if "+" in export.label_cells and not class_names.is_declared:
        class_names.resolve_label("+")  # so that "-" is a class on earlier lines too
    stored = {labeled.keys[row]: label for row, label in labeled.read_answers().items()}
    stored |= labeled.read_unmatched_labels()
    labels: dict[str, str] = {}
    skips: dict[str, None] = {}
    placeholders = []
    for index, (key, cell) in enumerate(zip(export.keys, export.label_cells, strict=True)):
        if not cell:
            continue
        try:
            row = labeled.row_by_key.get(key)
            key = key if row is None else labeled.keys[row]
            stored_label = stored.get(key)
            if stored_label and compute_class_key(stored_label) == compute_class_key(cell):
                label = stored_label
            elif class_names.is_placeholder(cell):
                if not is_skip(cell) or stored_label or not labeled.is_known_key(key):
                    placeholders.append(cell)
                elif key not in stored:
                    skips[key] = None
                continue
            else:
                if key not in stored:
                    _check_key(key, labeled)
                label = class_names.resolve_label(cell)
            if labels.setdefault(key, label) != label:
                raise CommandError(
                    f"Another line gives this row the label {quote_value(labels[key])}."
                )
        except CommandError as error:
            raise CommandError(
                f"{export.file.path}, {export.file.locate_row(index)}: {error} Nothing was read."
            ) from error
    changed = {key: label for key, label in labels.items() if stored.get(key) != label}
    return {**skips, **changed}, placeholders


def compute_file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_column_digest(keys: Sequence[str], cells: Sequence[str]) -> str:
    """Hash a column so that sorting the rows or retyping its numbers changes nothing."""
    pairs = sorted(zip(keys, map(normalize_cell, cells), strict=True))
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()


def _match_unknown_keys(export: Export, labeled: LabeledTable) -> None:
    """Use the file's cells for rows that the store lacks, if the cells still hash to the key.

    That covers predictions and format 1 batches that were written before the table changed.
    """
    unknown_keys = {key for key in export.keys if key and not labeled.is_known_key(key)}
    if not (unknown_keys and export.data_columns):
        return
    normalized = normalize_columns(export.data_columns)
    verified_keys = {
        key
        for prefix in (FORMAT_1_PREFIX, FORMAT_2_PREFIX)
        for key, computed in zip(export.keys, compute_row_keys(normalized, prefix), strict=True)
        if key in unknown_keys and key.split("-")[:2] == computed.split("-")[:2]
    }
    if verified_keys:
        columns = {name: EncodedColumn(cells) for name, cells in export.data_columns.items()}
        cells = [list(row) for row in zip(*export.data_columns.values(), strict=True)]
        rows = StoredRows(Snapshot.from_columns(columns), export.keys, np.arange(len(cells)), cells)
        labeled.match_exported_rows(rows, verified_keys)


def _check_label_column(export: Export, labeled: LabeledTable) -> None:
    """Reject labels typed into empty cells of the table's own `label` column."""
    table = labeled.table
    for name in (name for name in table.columns if name.casefold() == _LABEL_COLUMN):
        for index, cell in enumerate(export.data_columns.get(name, ())):
            row = labeled.row_by_key.get(export.keys[index])
            if row is not None and cell and not table.columns[name][row].strip():
                label_name = _find_unused_name(_LABEL_COLUMN, table.columns)
                raise CommandError(
                    f"{export.file.path}, {export.file.locate_row(index)}: {quote_value(name)} is "
                    f"the table's own column. Move the labels to {quote_value(label_name)}."
                )


def _check_key(key: str, labeled: LabeledTable) -> None:
    if not key.startswith((FORMAT_1_PREFIX, FORMAT_2_PREFIX)):
        raise CommandError(f"The key {quote_value(key)} was edited, or is from a newer jaxmc.")
    if not labeled.is_known_key(key):
        raise CommandError(f"This row is not in {labeled.table.path}, or has changed there.")


def _find_added_column(name: str, file: TextTable, headers: Iterable[Iterable[str]]) -> str | None:
    """Return the column of `file` that jaxmc added as `name` to a table with one of `headers`."""
    candidates = {_find_unused_name(name, header) for header in headers}
    matches = [column for column in file.columns if column.casefold() in candidates]
    return max(matches, key=len, default=None)


def _find_unused_name(name: str, header: Iterable[str]) -> str:
    used_names = {column.casefold() for column in header}
    while name in used_names:
        name = f"new_{name}"
    return name


def check_replaceable(path: Path, labeled: LabeledTable, encoding: str = "utf-8") -> None:
    """Raise unless `path` is absent, is as jaxmc wrote it, or has been read in full."""
    if not path.exists() or path.stat().st_size == 0:
        return
    if compute_file_digest(path) in labeled.store.read_markers("replaceable_file"):
        return
    try:
        export = read_export(path, labeled, encoding)
        answers, placeholders = parse_answers(export, labeled)
    except CommandError as error:
        if _is_empty_export(path, labeled):
            return
        raise CommandError(
            f"{path} exists, and may hold labels that were never read. Try --read on it, delete "
            "it, or choose another name."
        ) from error
    if edit := find_unstored_edit(export, placeholders, labeled, encoding):
        raise CommandError(
            f"{path} was edited, and is not replaced: {edit}. Move it, or choose another name."
        )
    row_by_key = labeled.row_by_key
    history = {(row_by_key.get(key, key), label) for key, label in labeled.store.read_history()}
    if any((row_by_key.get(key, key), label) not in history for key, label in answers.items()):
        raise CommandError(f"{path} has labels that were never read. --read it, or delete it.")
    # Only a file that this store did not write, such as a format 1 export, is judged by content.
    if path.name in labeled.store.read_markers("export_name"):
        raise CommandError(f"{path} was edited, and not read since. --read it, or delete it.")


def find_unstored_edit(
    export: Export, placeholders: Sequence[str], labeled: LabeledTable, encoding: str
) -> str | None:
    """Describe the first edit in `export` that reading its labels does not store, if any."""
    path = export.file.path
    for placeholder in filter(is_possible_class, placeholders):
        return f"{quote_value(placeholder)} was not stored as a label"
    for name, cells in export.data_columns.items():
        if edit := _find_column_edit(export, name, cells, labeled):
            return edit
    for name, cells in export.model_columns.items():
        if not _is_model_output(export, name, cells, labeled):
            return f"its column {quote_value(name)} is not as jaxmc wrote it"
    if len(read_rows(path, build_read_options(encoding))[0]) > len(export.keys) + 1:
        return "it has a title or a footer"
    if path.suffix.lower() == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            if any(map(_XLSX_ADDITION.match, archive.namelist())):
                return "it has a comment, a drawing or another sheet"
    return None


def _is_empty_export(path: Path, labeled: LabeledTable) -> bool:
    """Return whether `path` is only a header, as --labels writes when there is no label."""
    try:
        rows, _ = read_rows(path, build_read_options("utf-8"))
    except CommandError:
        return False
    is_export_header = len(rows) == 1 and rows[0][1][-1].endswith(KEY_COLUMN)
    return is_export_header and path.name not in labeled.store.read_markers("export_name")


def _find_column_edit(
    export: Export, name: str, cells: list[str], labeled: LabeledTable
) -> str | None:
    """Compare each cell with the row's current cell, and with its stored one."""
    current = labeled.table.columns.get(name)
    if current is None and not any(name in row for row in export.stored_cells.values()):
        return f"it has the column {quote_value(name)}"
    rows = map(labeled.row_by_key.get, export.keys)
    current_cells = ["" if current is None or row is None else current[row] for row in rows]
    stored_cells = [
        export.stored_cells.get(key, {}).get(name, cell)
        for key, cell in zip(export.keys, current_cells, strict=True)
    ]
    is_unchanged = _compare_cells(current_cells, cells)
    if not is_unchanged.all():
        is_unchanged |= _compare_cells(stored_cells, cells)
    for index in np.flatnonzero(~is_unchanged)[:1].tolist():
        return f"{export.file.locate_row(index)} differs in column {quote_value(name)}"
    return None


def _compare_cells(expected: Sequence[str], actual: Sequence[str]) -> np.ndarray:
    """Return where `actual` is `expected`, as jaxmc writes it or as a spreadsheet saves it."""
    is_equal = np.array([a == b for a, b in zip(expected, actual, strict=True)])
    if is_equal.all():
        return is_equal
    groups = encode_columns(EncodedColumn(expected), EncodedColumn(actual))
    is_equal |= max((old == new for group in groups for old, new in group), key=np.count_nonzero)
    for index in np.flatnonzero(~is_equal).tolist():
        escaped = escape_controls(expected[index], keep="\n\t").strip()
        is_equal[index] = escaped == actual[index] or _is_rounded(expected[index], actual[index])
    return is_equal


def _is_rounded(expected: str, actual: str) -> bool:
    try:
        exact, rounded = float(normalize_cell(expected)), float(normalize_cell(actual))
    except ValueError:
        return False
    tolerances = {"rel_tol": _CSV_ROUNDING, "abs_tol": _CSV_ROUNDING / 10}
    return not exact.is_integer() and math.isclose(exact, rounded, **tolerances)


def _is_model_output(export: Export, name: str, cells: list[str], labeled: LabeledTable) -> bool:
    if not all(key.startswith(FORMAT_1_PREFIX) for key in export.keys):
        digest = compute_column_digest(export.keys, cells)
        return digest in labeled.store.read_markers("model_column")
    # Format 1 recorded no digest, so only the values' range can be checked.
    if name == "confidence":
        return all(re.fullmatch(r"[01]([.,]\d{1,3})?", cell) for cell in cells)
    classes = {label for _, label in labeled.store.read_history() if label}
    class_keys = set(map(compute_class_key, classes.union(labeled.store.read_classes())))
    return all(compute_class_key(cell) in class_keys for cell in set(cells))
