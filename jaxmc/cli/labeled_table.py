"""A table joined to its label store: which stored key belongs to which current row."""

import functools
import hashlib
import itertools
from collections.abc import Collection, Iterable, Mapping

from jaxmc.cli.class_names import ClassNames, parse_classes
from jaxmc.cli.formats import PARQUET_SUFFIXES
from jaxmc.cli.matching import match_columns, match_rows
from jaxmc.cli.messages import CommandError, format_list
from jaxmc.cli.read import TextTable
from jaxmc.cli.row_keys import (
    FORMAT_1_PREFIX,
    compute_row_keys,
    find_permuted_keys,
    localize_timestamps,
    normalize_columns,
)
from jaxmc.cli.snapshot import EncodedColumn, Snapshot, StoredRows
from jaxmc.cli.store import RowContent, Store


class LabeledTable:
    """Rows are identified by content, so an answer follows its row and never passes to another.

    Attributes:
        keys: The key under which each row is stored and exported.
        row_by_key: The current row of every key that has one. Several keys can share a row.
        choices: Whether the model uses each column that --use or --ignore has ever named, by
            the column's current name if it was renamed.
    """

    def __init__(self, table: TextTable, store: Store, new_choices: Mapping[str, bool]) -> None:
        self.table, self.store = table, store
        self._columns = {name: EncodedColumn(cells) for name, cells in table.columns.items()}
        self._content_keys = compute_row_keys(normalize_columns(table.columns))
        self.keys = list(self._content_keys)
        self.row_by_key = {key: row for row, key in enumerate(self.keys)}
        self._stored_keys: set[str] = set()
        self._match_stored_rows(new_choices)
        self.migrate_format_1_keys(key for key, _ in store.read_history())

    def read_answers(self) -> dict[int, str | None]:
        """Query the store, which another command may be writing too. None is a skip."""
        answers = self.store.read_answers()
        return {self.row_by_key[key]: label for key, label in answers if key in self.row_by_key}

    def read_labels(self) -> dict[int, str]:
        return {row: label for row, label in self.read_answers().items() if label is not None}

    def read_unmatched_labels(self) -> dict[str, str]:
        """Return, by key, the labels that belong to no row of the current table."""
        return {
            key: label
            for key, label in self.store.read_answers()
            if label is not None and key not in self.row_by_key
        }

    def read_stored_cells(self, keys: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the cells by column name that each key was stored with, where it has any."""
        keys = set(keys)
        index = [entry for entry in self.store.read_row_index() if entry[0] in keys]
        by_content_key = {}
        for snapshot_id in {snapshot_id for *_, snapshot_id in index}:
            stored = self.store.read_rows(snapshot_id)
            for content_key, cells in zip(stored.keys, stored.cells, strict=True):
                by_content_key[content_key] = dict(zip(stored.snapshot.names, cells, strict=True))
        return {key: by_content_key[content_key] for key, content_key, _ in index}

    def is_known_key(self, key: str) -> bool:
        return key in self.row_by_key or key in self._stored_keys

    def add_answers(self, answers: Mapping[str, str | None]) -> None:
        """Store labels and skips by key, after the cells of their rows."""
        self.store_cells(answers)
        self.store.add_answers(answers)

    def store_cells(self, keys: Iterable[str]) -> None:
        """Store the current cells of each key that has a row and no stored cells."""
        contents = {
            key: RowContent(
                self._content_keys[row], row, [cells[row] for cells in self.table.columns.values()]
            )
            for key in keys
            if key not in self._stored_keys and (row := self.row_by_key.get(key)) is not None
        }
        if contents:
            self.store.add_rows(self._snapshot_id, contents)
            self._stored_keys.update(contents)

    def read_class_names(self) -> ClassNames:
        declared = self.store.read_classes()
        return ClassNames(declared or sorted(set(self.read_labels().values())), bool(declared))

    def declare_classes(self, listing: str) -> None:
        classes = parse_classes(listing)
        if classes and (missing := sorted(set(self.read_labels().values()) - set(classes))):
            raise CommandError(
                f"--classes lacks {format_list(missing)}, which some rows already have."
            )
        self.store.write_classes(classes)

    def migrate_format_1_keys(self, keys: Iterable[str]) -> None:
        """Find the rows of format 1 keys, which were stored without cells, and store the cells."""
        missing = {k for k in keys if k.startswith(FORMAT_1_PREFIX) and not self.is_known_key(k)}
        if not missing:
            return
        # A failed search over time zones and column orders is not repeated for the same table.
        table_digest = hashlib.sha256("".join(sorted(self._content_keys)).encode()).hexdigest()[:16]
        searched = self.store.read_markers("searched_key")
        missing = {key for key in missing if f"{table_digest} {key}" not in searched}
        normalized = normalize_columns(self.table.columns)
        is_parquet = self.table.path.suffix.lower() in PARQUET_SUFFIXES
        versions = itertools.chain(
            [normalized], localize_timestamps(normalized) if is_parquet else []
        )
        while missing and (columns := next(versions, None)):
            format_1_keys = compute_row_keys(columns, FORMAT_1_PREFIX)
            found = {key: row for row, key in enumerate(format_1_keys) if key in missing}
            self.row_by_key |= found
            self.store_cells(found)
            missing -= found.keys()
        # One unchanged row shows that the columns are unchanged.
        is_changed = not any(key.startswith(FORMAT_1_PREFIX) for key in self.row_by_key)
        if missing and is_changed:
            found = find_permuted_keys(normalized, missing)
            self.row_by_key |= found
            self.store_cells(found)
            missing -= found.keys()
        self.store.add_markers("searched_key", *(f"{table_digest} {key}" for key in missing))

    def match_exported_rows(self, exported: StoredRows, keys: Collection[str]) -> None:
        """Find the rows of `keys` from an export's own cells, if no column has been removed."""
        pairs = match_columns(exported, self._columns)
        if sum(not pair.is_ambiguous for pair in pairs) == len(exported.snapshot.names):
            matches = match_rows(exported, self._columns, pairs, ignored_names=())
            self.row_by_key |= {key: row for key, row in matches.items() if key in keys}
            self.store_cells(key for key, _ in self.store.read_history())

    @functools.cached_property
    def _snapshot_id(self) -> int:
        return self.store.add_snapshot(Snapshot.from_columns(self._columns))

    def _match_stored_rows(self, new_choices: Mapping[str, bool]) -> None:
        """Match by content key, and compare cells only in snapshots where that fails."""
        index = self.store.read_row_index()
        changed_ids = sorted({entry[2] for entry in index if entry[1] not in self.row_by_key})
        changed = [
            (stored, match_columns(stored, self._columns))
            for stored in map(self.store.read_rows, changed_ids)
        ]
        current_names = {
            stored.snapshot.names[pair.old_index]: pair.name
            for stored, pairs in changed
            for pair in pairs
        }
        # A choice follows its renamed column, unless the new name has a choice of its own.
        choices = self.store.read_choices()
        self.choices = {current_names.get(name, name): is_used for name, is_used in choices.items()}
        self.choices |= {name: choices[name] for name in self.table.columns if name in choices}
        self.choices |= new_choices
        ignored_names = {name for name, is_used in self.choices.items() if not is_used}

        matches: dict[str, int] = {}
        for stored, pairs in changed:
            exact_rows = {self.row_by_key.get(key) for key in stored.keys}
            found = match_rows(stored, self._columns, pairs, ignored_names)
            matches |= {key: row for key, row in found.items() if row not in exact_rows}
        matches |= self.row_by_key
        for key, content_key, _ in index:
            self._stored_keys.add(key)
            if (row := matches.get(content_key)) is not None:
                self.row_by_key[key], self.keys[row] = row, key
