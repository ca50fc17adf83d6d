"""`jaxmc label`: ask row by row, or exchange files with a spreadsheet."""

import argparse
import collections
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxmc
from jaxmc.cli.class_names import ClassNames
from jaxmc.cli.columns import parse_columns
from jaxmc.cli.exports import (
    check_replaceable,
    compute_file_digest,
    find_unstored_edit,
    parse_answers,
    read_export,
    write_export,
)
from jaxmc.cli.features import Features, build_features
from jaxmc.cli.labeled_table import LabeledTable
from jaxmc.cli.messages import (
    CommandError,
    escape_controls,
    format_count,
    format_list,
    print_note,
    print_output,
    quote_value,
    truncate_text,
)
from jaxmc.cli.read import TextTable, load_table, resolve_column_choices
from jaxmc.cli.store import Store
from jaxmc.cli.write import TABLE_SUFFIXES, check_outputs, check_suffix, get_output_delimiter
from jaxmc.gp.family import MAX_SLOTS

_DEFAULT_BATCH_SIZE = 20
_ACTIONS = ("skip", "undo", "quit")
_INITIAL_COLUMN_COUNT = 40
_MAX_CELL_LENGTH = 2000
_MAX_NAME_WIDTH = 32


class QuerySession:
    """Its queries depend only on the store's content, whichever command wrote it."""

    def __init__(self, pool: np.ndarray, labeled: LabeledTable, seed: int) -> None:
        self._pool, self._labeled, self._undoable_count = pool, labeled, 0
        self._learner = jaxmc.ActiveLearner(
            pool, classes=labeled.store.read_classes() or None, random_state=seed
        )

    def select_rows(self, count: int) -> list[int]:
        """Return the next `count` rows to label, or as many as are left."""
        if len(self._labeled.read_answers()) == len(self._pool):
            return []
        self._synchronize_learner()
        return self._learner.ask(count).tolist()

    def predict_rows(self) -> tuple[list[str], np.ndarray, tuple[float, tuple[float, float]]]:
        """Return each row's class and its probability, and the error rate with its interval."""
        self._synchronize_learner()
        probabilities = self._learner.predict_proba(self._pool)
        predictions = self._learner.classes_[probabilities.argmax(axis=1)].tolist()
        return (
            predictions,
            probabilities.max(axis=1),
            self._learner.estimate_error(return_interval=True),
        )

    def _synchronize_learner(self) -> None:
        answers = self._labeled.read_answers()
        labeled_rows = [row for row, label in answers.items() if label is not None]
        if len(labeled_rows) > MAX_SLOTS:
            print_note(
                f"Learning from only the latest {MAX_SLOTS:,} of {len(labeled_rows):,} labels."
            )
        labeled_rows = labeled_rows[-MAX_SLOTS:]
        skipped_rows = sorted(answers.keys() - set(labeled_rows))
        for _ in range(self._undoable_count):
            self._learner.undo()
        if labeled_rows:
            self._learner.tell(labeled_rows, [answers[row] for row in labeled_rows])
        if skipped_rows:
            self._learner.skip(skipped_rows)
        self._undoable_count = bool(labeled_rows) + bool(skipped_rows)


def run(options: argparse.Namespace) -> None:
    if options.batch_size and not options.batch:
        raise CommandError("--batch-size needs --batch FILE, to write the rows to.")
    if options.matched_only and not options.labels:
        raise CommandError("--matched-only needs --labels FILE, to write the rows to.")
    store_path = options.store or Path(f"{options.table}.jaxmc")
    output_paths = [path for path in (options.batch, options.labels, options.predictions) if path]
    table = load_table(options)
    _check_paths(options, store_path, output_paths)
    new_choices = resolve_column_choices(table, options)
    labeled = LabeledTable(table, _open_store(store_path, table.path), new_choices)
    choices = _find_choices(labeled)
    # Reading and exporting labels must work even if no model can be built from the table.
    needs_model = options.batch or options.predictions or not (output_paths or options.read)
    features = _build_features(table, choices) if needs_model else None
    labeled.store.update_choices(choices)
    if options.classes is not None:
        labeled.declare_classes(options.classes)
    read_keys = (
        _read_labels(options.read, labeled, options.read_encoding) if options.read else set()
    )
    if unmatched_labels := labeled.read_unmatched_labels():
        print_note(
            f"Not using {format_count(len(unmatched_labels), 'label')} in {store_path}, for rows "
            f"that have changed or left {table.path}, or that it no longer tells apart. Restore "
            "those rows, or --ignore a column that has changed. --labels FILE exports them."
        )
    for path in output_paths:
        check_replaceable(path, labeled, options.read_encoding)
    if options.labels:
        rows, appended = (
            sorted(labeled.read_labels()),
            {} if options.matched_only else unmatched_labels,
        )
        write_export(options.labels, labeled, rows, unmatched_labels=appended)
        _report_output(options.labels, len(rows) + len(appended))
    if features is not None:
        _run_model(options, labeled, features)

    counts = collections.Counter(labeled.read_labels().values())
    by_class = "".join(f", {count:,} {quote_value(label)}" for label, count in counts.most_common())
    print_output(f"{store_path} has {format_count(counts.total(), 'label')}{by_class}.")
    if options.labels and unmatched_labels and not options.matched_only:
        raise CommandError(
            f"No row of {table.path} matches {format_count(len(unmatched_labels), 'label')}, at "
            f"the end of {options.labels}. If those rows were removed on purpose, give "
            "--matched-only."
        )
    if unmatched_keys := read_keys & unmatched_labels.keys():
        raise CommandError(
            f"No row of {table.path} matches {format_count(len(unmatched_keys), 'label')} read "
            f"from {options.read}. Every label was stored, and --labels FILE exports them."
        )


def _check_paths(options: argparse.Namespace, store_path: Path, output_paths: list[Path]) -> None:
    # SQLite deletes files with these names.
    sidecar_paths = [Path(f"{os.path.realpath(store_path)}-{s}") for s in ("journal", "wal", "shm")]
    check_outputs(output_paths, [options.table])
    try:
        check_outputs([store_path, *sidecar_paths], [options.table, options.read, *output_paths])
    except CommandError as error:
        raise CommandError(f"{error} --store sets the path of the label store.") from error
    for path in output_paths:
        check_suffix(path, TABLE_SUFFIXES)


def _open_store(store_path: Path, table_path: Path) -> Store:
    """The store holds cells of the table, so a new one is no more readable than the table."""
    if not store_path.exists():
        store_path.touch(mode=0o600 | table_path.stat().st_mode & 0o044)
    return Store(store_path)


def _find_choices(labeled: LabeledTable) -> dict[str, bool]:
    """Apply earlier choices too, or a forgotten --ignore would leak its column into the model."""
    table = labeled.table
    if absent_names := [name for name in labeled.choices if name not in table.columns]:
        print_note(
            f"An earlier --ignore or --use named {format_list(absent_names)}, which {table.path} "
            "now lacks."
        )
    return {name: labeled.choices[name] for name in table.columns if name in labeled.choices}


def _build_features(table: TextTable, choices: dict[str, bool]) -> Features:
    columns = parse_columns(table, [name for name in table.columns if choices.get(name, True)])
    features = build_features(columns, np.arange(len(table)), choices)
    for note in features.format_notes():
        print_note(note)
    return features


def _read_labels(path: Path, labeled: LabeledTable, encoding: str) -> set[str]:
    """Store the answers in `path`, and return the keys of those that are new or changed."""
    # Hash first, as the user may save the file again meanwhile. A pipe can be read only once.
    digest = compute_file_digest(path) if path.is_file() else None
    export = read_export(path, labeled, encoding)
    answers, placeholders = parse_answers(export, labeled)
    labeled_keys = {labeled.keys[row] for row in labeled.read_labels()}
    changed_count = len(answers.keys() & labeled_keys.union(labeled.read_unmatched_labels()))
    skip_count = sum(label is None for label in answers.values())
    labeled.add_answers(answers)
    if digest and find_unstored_edit(export, placeholders, labeled, encoding) is None:
        labeled.store.add_markers("replaceable_file", digest)
    new_count = len(answers) - changed_count - skip_count
    print_output(
        f"Read {format_count(new_count, 'new label')} from {path}, and changed {changed_count}."
        + (f" Skipped {format_count(skip_count, 'row')}." if skip_count else "")
    )
    if placeholders:
        print_note(
            f"Ignored {format_count(len(placeholders), 'placeholder')} in {path}: "
            f"{format_list(dict.fromkeys(placeholders))}. To store one as a class, list it in "
            "--classes."
        )
    return set(answers)


def _run_model(options: argparse.Namespace, labeled: LabeledTable, features: Features) -> None:
    """Write the predictions and the batch, or else ask row by row."""
    print_note("Preparing the model. The first time, this compiles for some seconds.")
    session = QuerySession(features.to_matrix(), labeled, options.seed)
    if options.predictions:
        _write_predictions(options, labeled, session)
    if options.batch:
        if not (rows := session.select_rows(options.batch_size or _DEFAULT_BATCH_SIZE)):
            raise CommandError("Every row is labelled or skipped, so there is no batch.")
        check_replaceable(options.batch, labeled, options.read_encoding)  # edited while compiling?
        labeled.store_cells(labeled.keys[row] for row in rows)
        write_export(options.batch, labeled, rows)
        _report_output(options.batch, len(rows))
    if not (options.batch or options.predictions):
        run_prompt(labeled, session.select_rows)


def _write_predictions(
    options: argparse.Namespace, labeled: LabeledTable, session: QuerySession
) -> None:
    path, labels, rows = options.predictions, labeled.read_labels(), range(len(labeled.table))
    if len(set(labels.values())) < 2:
        raise CommandError("Predicting needs labels of two classes. Label more rows first.")
    predictions, confidences, (error_rate, (low, high)) = session.predict_rows()
    confidences[list(labels)] = 1
    decimal_mark = "," if get_output_delimiter(path, labeled.table.delimiter) == ";" else "."
    model_columns = {
        "prediction": [labels.get(row, predictions[row]) for row in rows],
        "confidence": [f"{value:.3f}".replace(".", decimal_mark) for value in confidences],
    }
    check_replaceable(path, labeled, options.read_encoding)  # edited while compiling?
    write_export(path, labeled, rows, model_columns=model_columns)
    _report_output(path, len(rows))
    print_output(f"The model expects to get about {error_rate:.0%} of new rows wrong.")
    print_output(f"A 90% interval for that is {low:.0%} to {high:.0%}.")


def _report_output(path: Path, row_count: int) -> None:
    print_output(f"Wrote {format_count(row_count, 'row')} to {path}.")


def run_prompt(labeled: LabeledTable, select_rows: Callable[[int], list[int]]) -> None:
    """Ask for labels until the user quits, the input ends, or no row is left."""
    undone_row = None
    while True:
        row = next(iter(select_rows(1)), None) if undone_row is None else undone_row
        undone_row = None
        action, label = _read_answer(labeled.table, row, labeled.read_class_names())
        if action == "quit":
            return
        if action == "undo":
            key = labeled.store.undo_answer()
            undone_row = labeled.row_by_key.get(key or "")
            print_output("There is nothing to undo." if key is None else "Undid the last answer.")
        elif row is not None:
            labeled.add_answers({labeled.keys[row]: label})
            print_output(f"Saved row {row + 1}: {quote_value(label) if label else 'skipped'}.")


def _read_answer(
    table: TextTable, row: int | None, class_names: ClassNames
) -> tuple[str, str | None]:
    """Return one of `_ACTIONS` and None, or "label" and the label."""
    # A class named "s" takes precedence over the command, which then needs its slash.
    shortcuts = {action: f"{'/' * (action[0] in class_names)}{action[0]}" for action in _ACTIONS}
    print_output()
    if row is None:
        print_output("Every row is labelled or skipped.")
        question = f"{shortcuts['undo']} undo, Enter to finish> "
    else:
        _print_row(table, row, _INITIAL_COLUMN_COUNT)
        classes = f" ({format_list(class_names.classes)})" if class_names.classes else ""
        commands = ", ".join(f"{shortcut} {action}" for action, shortcut in shortcuts.items())
        question = f"Label{classes}, or {commands}> "
    while True:
        print_output(question, end="")
        line = sys.stdin.readline()
        if not (line.endswith("\n") and sys.stdin.isatty()):
            print_output()  # the terminal echoed no newline
        text = line.strip()
        action = _parse_action(text, class_names) if line else "quit"
        if row is None:
            return "undo" if action == "undo" else "quit", None
        if action:
            return action, None
        if not text:
            _print_row(table, row, len(table.columns))
            continue
        try:
            return "label", class_names.resolve_label(text)
        except CommandError as error:
            print_output(str(error))


def _parse_action(text: str, class_names: ClassNames) -> str | None:
    if text in class_names:
        return None
    word = text.casefold().removeprefix("/")
    return next((action for action in _ACTIONS if word in (action, action[0])), None)


def _print_row(table: TextTable, row: int, max_columns: int) -> None:
    print_output(f"Row {row + 1} of {len(table)}")
    columns = dict(itertools.islice(table.columns.items(), max_columns))
    width = min(max(len(escape_controls(name)) for name in columns), _MAX_NAME_WIDTH)
    for name, cells in columns.items():
        cell = truncate_text(cells[row].strip(), _MAX_CELL_LENGTH)
        print_output(f"  {escape_controls(name):<{width}}  {cell}".rstrip())
    if len(columns) < len(table.columns):
        print_output(f"  Press Enter to see all {len(table.columns):,} columns.")
