"""The label store. SQLite makes each answer durable at once, and lets commands share the file."""

import contextlib
import hashlib
import itertools
import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from jaxmc.cli.date_formats import DateFormat
from jaxmc.cli.messages import CommandError
from jaxmc.cli.snapshot import Snapshot, StoredRows

_APPLICATION_ID = int.from_bytes(b"jxmc")
# The tables that each format adds. A migration creates them, and changes no existing row.
_TABLES_BY_VERSION = (
    (
        # A null label is a skip.
        "answers (id INTEGER PRIMARY KEY, row_key TEXT NOT NULL, label TEXT, "
        "undone INTEGER DEFAULT 0)",
        "classes (place INTEGER PRIMARY KEY, label TEXT NOT NULL)",
        "choices (name TEXT PRIMARY KEY, is_used INTEGER NOT NULL)",
    ),
    (
        "snapshots (id INTEGER PRIMARY KEY, digest TEXT UNIQUE NOT NULL, header TEXT NOT NULL, "
        "duplicate_codes BLOB NOT NULL)",
        "stored_rows (row_key TEXT PRIMARY KEY, content_key TEXT NOT NULL, "
        "snapshot_id INTEGER NOT NULL, row_index INTEGER NOT NULL, cells TEXT NOT NULL)",
        "markers (kind TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, value))",
    ),
)
_ACTIVE_ANSWERS = "FROM answers WHERE NOT undone"
_LOCK_TIMEOUT_SECONDS = 60

MarkerKind = Literal[
    "export_name",  # the name of a file that was written
    "replaceable_file",  # the digest of a file that holds nothing that the store lacks
    "model_column",  # the digest of a column of predictions or confidences that was written
    "searched_key",  # a format 1 key that was not found in a version of the table
]


class RowContent(NamedTuple):
    content_key: str  # the key of these cells; an older key may identify the row in the store
    row_index: int
    cells: list[str]


class Store:
    """Every answer in the order given, and the cells of each row that was answered or batched."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_transaction() as database:
            [(application_id, version, table_count)] = database.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version, "
                "(SELECT count(*) FROM sqlite_master)"
            )
            if application_id != _APPLICATION_ID and (application_id or version or table_count):
                raise CommandError(f"{path} is not a jaxmc label store. Give another --store.")
            if version > len(_TABLES_BY_VERSION):
                raise CommandError(f"{path} has the newer format {version}. Upgrade jaxmc.")
            if version < len(_TABLES_BY_VERSION):
                for table in itertools.chain(*_TABLES_BY_VERSION[version:]):
                    database.execute(f"CREATE TABLE {table}")
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {len(_TABLES_BY_VERSION)}")
            # Answers that another running command adds later are not this one's to undo.
            query = f"SELECT id {_ACTIVE_ANSWERS} ORDER BY id"
            self._undoable_ids = [answer_id for [answer_id] in database.execute(query)]

    def read_answers(self) -> list[tuple[str, str | None]]:
        """Return keys and labels, skips first, so that a row's last entry is the one in force."""
        with self._open_transaction() as database:
            query = f"SELECT row_key, label {_ACTIVE_ANSWERS} ORDER BY label IS NOT NULL, id"
            return database.execute(query).fetchall()

    def read_history(self) -> set[tuple[str, str | None]]:
        """Return every key and label that was ever stored, even if since corrected or undone."""
        with self._open_transaction() as database:
            return set(database.execute("SELECT row_key, label FROM answers"))

    def add_answers(self, answers: Mapping[str, str | None]) -> None:
        """Store all of `answers` or none. They are on disk when this returns."""
        insert = "INSERT INTO answers (row_key, label) VALUES (?, ?)"
        with self._open_transaction() as database:
            added_ids = [database.execute(insert, answer).lastrowid for answer in answers.items()]
        self._undoable_ids += added_ids

    def undo_answer(self) -> str | None:
        """Undo the last answer and return its key, or None if there is no answer."""
        with self._open_transaction() as database:
            while self._undoable_ids:
                last_id = [self._undoable_ids.pop()]
                query = f"SELECT row_key {_ACTIVE_ANSWERS} AND id = ?"
                for [key] in database.execute(query, last_id):
                    database.execute("UPDATE answers SET undone = 1 WHERE id = ?", last_id)
                    return key
        return None

    def read_classes(self) -> list[str]:
        with self._open_transaction() as database:
            return [name for [name] in database.execute("SELECT label FROM classes ORDER BY place")]

    def write_classes(self, classes: Sequence[str]) -> None:
        with self._open_transaction() as database:
            database.execute("DELETE FROM classes")
            database.executemany("INSERT INTO classes VALUES (?, ?)", enumerate(classes))

    def read_choices(self) -> dict[str, bool]:
        """Map each column that --use or --ignore has named to whether the model uses it."""
        with self._open_transaction() as database:
            return {name: bool(used) for name, used in database.execute("SELECT * FROM choices")}

    def update_choices(self, choices: Mapping[str, bool]) -> None:
        with self._open_transaction() as database:
            database.executemany("REPLACE INTO choices VALUES (?, ?)", choices.items())

    def add_snapshot(self, snapshot: Snapshot) -> int:
        """Return the ID of `snapshot`. Equal snapshots are stored once."""
        header = json.dumps([snapshot.names, snapshot.date_formats])
        codes = zlib.compress(snapshot.duplicate_codes.astype("<u4").tobytes(), level=1)
        digest = hashlib.sha256(header.encode() + codes).hexdigest()
        with self._open_transaction() as database:
            insert = "INSERT OR IGNORE INTO snapshots VALUES (NULL, ?, ?, ?)"
            database.execute(insert, (digest, header, codes))
            [[snapshot_id]] = database.execute(
                "SELECT id FROM snapshots WHERE digest = ?", [digest]
            )
        return snapshot_id

    def add_rows(self, snapshot_id: int, rows: Mapping[str, RowContent]) -> None:
        """Store the cells under each key, unless the key already has cells."""
        records = (
            (key, row.content_key, snapshot_id, row.row_index, json.dumps(row.cells))
            for key, row in rows.items()
        )
        with self._open_transaction() as database:
            database.executemany(
                "INSERT OR IGNORE INTO stored_rows VALUES (?, ?, ?, ?, ?)", records
            )

    def read_row_index(self) -> list[tuple[str, str, int]]:
        """Return each stored row's key, content key and snapshot ID, oldest first."""
        with self._open_transaction() as database:
            query = "SELECT row_key, content_key, snapshot_id FROM stored_rows ORDER BY rowid"
            return database.execute(query).fetchall()

    def read_rows(self, snapshot_id: int) -> StoredRows:
        """Return a snapshot with one key for each of its stored rows."""
        with self._open_transaction() as database:
            query = "SELECT header, duplicate_codes FROM snapshots WHERE id = ?"
            [(header, codes)] = database.execute(query, [snapshot_id])
            query = (
                "SELECT content_key, row_index, cells FROM stored_rows WHERE snapshot_id = ? "
                "GROUP BY content_key"
            )
            keys, indices, cells = zip(*database.execute(query, [snapshot_id]), strict=True)
        names, date_formats = json.loads(header)
        snapshot = Snapshot(
            names,
            [fields and DateFormat(*fields) for fields in date_formats],
            np.frombuffer(zlib.decompress(codes), "<u4").reshape(len(names), -1),
        )
        return StoredRows(snapshot, list(keys), np.array(indices), list(map(json.loads, cells)))

    def read_markers(self, kind: MarkerKind) -> set[str]:
        with self._open_transaction() as database:
            query = "SELECT value FROM markers WHERE kind = ?"
            return {json.loads(value) for [value] in database.execute(query, [kind])}

    def add_markers(self, kind: MarkerKind, *values: str) -> None:
        # JSON, because a file name need not be valid Unicode.
        records = ((kind, json.dumps(value)) for value in values)
        with self._open_transaction() as database:
            database.executemany("INSERT OR IGNORE INTO markers VALUES (?, ?)", records)

    @contextlib.contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            # An absolute path, because SQLite interprets names such as ":memory:".
            connection = sqlite3.connect(
                self.path.absolute(), timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None
            )
            with contextlib.closing(connection):
                connection.execute("PRAGMA trusted_schema = OFF")
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("BEGIN IMMEDIATE")
                yield connection
                connection.execute("COMMIT")
        except sqlite3.Error as error:
            raise CommandError(f"Cannot use the label store {self.path}: {error}.") from error
