"""Row keys: digests of a row's cells. Stores and exports hold them, so they must never change."""

import collections
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence, Set

import duckdb

# The prefix gives the format, and stops a spreadsheet from reading a key as a number.
FORMAT_1_PREFIX, FORMAT_2_PREFIX = "v1-", "v2-"
_SIGNIFICANT_DIGITS = 10  # well below a spreadsheet's 15, so that rounding twice seldom matters
_UTC_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?\+00(?![:\d])")
_MAX_COMPARED_TIMESTAMPS = 400
_MAX_SEARCHED_CELLS = 30_000_000

Cells = Mapping[str, Sequence[str]]  # by column name


def normalize_cell(cell: str) -> str:
    """Return one text for 1.0 and 1, for 0.5 and 0,5, and for True and TRUE."""
    cell = cell.strip()
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return cell.lower() if cell.lower() in ("true", "false") else cell
    if not abs(number) < 2**53:  # a float would merge long IDs
        return cell
    return f"{number + 0.0:.{16 if number.is_integer() else _SIGNIFICANT_DIGITS}g}"  # -0 is 0


def normalize_columns(columns: Cells) -> dict[str, Sequence[str]]:
    normalized: dict[str, Sequence[str]] = {}
    for name, cells in columns.items():
        by_cell = {cell: normalize_cell(cell) for cell in set(cells)}
        normalized[name] = [by_cell[cell] for cell in cells]
    return normalized


def compute_row_keys(normalized: Cells, prefix: str = FORMAT_2_PREFIX) -> list[str]:
    """Hash each row of `normalized`, whatever the column order, and number identical rows.

    Format 2 also hashes the column names, so that renaming cannot give one row another's key.
    """
    names = sorted(normalized)
    salt = b"" if prefix == FORMAT_1_PREFIX else hashlib.sha256(json.dumps(names).encode()).digest()
    counts, keys = collections.Counter[str](), []
    for cells in zip(*(normalized[name] for name in names), strict=True):
        digest = hashlib.blake2b(salt + json.dumps(cells).encode(), digest_size=8).hexdigest()
        keys.append(f"{prefix}{digest}{f'-{counts[digest]}' if counts[digest] else ''}")
        counts[digest] += 1
    return keys


def find_permuted_keys(normalized: Cells, keys: Set[str]) -> dict[str, int]:
    """Return the rows of format 1 `keys`, if one column has since been added or renamed.

    Format 1 hashed the cells in the order of the sorted names. One order must find most keys,
    and at least two, and no other may contradict it. A large table is not searched.
    """
    columns = [normalized[name] for name in sorted(normalized)]
    if len(columns) ** 3 * len(columns[0]) > _MAX_SEARCHED_CELLS:
        return {}
    results = []
    for index, column in enumerate(columns):
        others = columns[:index] + columns[index + 1 :]
        orders = [[*others[:i], column, *others[i:]] for i in range(len(columns)) if i != index]
        for order in (others, *orders):
            renamed = {f"{i:06}": cells for i, cells in enumerate(order)}
            row_keys = compute_row_keys(renamed, FORMAT_1_PREFIX)
            if rows := {key: row for row, key in enumerate(row_keys) if key in keys}:
                results.append(rows)
    rows = max(results, key=len, default={})
    is_consistent = all(other.items() <= rows.items() for other in results)
    return rows if is_consistent and len(rows) > max(len(keys) / 2, 1) else {}


def localize_timestamps(normalized: Cells) -> Iterator[Cells]:
    """Yield the table with its UTC timestamps in each time zone, starting with the local one.

    Format 1 hashed a Parquet timestamp as DuckDB printed it in the writer's zone, which it did
    not record. Of the zones that agree on a sample of the timestamps, only one is yielded.
    """
    timestamps_by_name = {
        name: found
        for name, cells in normalized.items()
        if (found := _UTC_TIMESTAMP.findall("\n".join(cells)))
    }
    timestamps = sorted(set().union(*timestamps_by_name.values()))
    if not timestamps:
        return
    sample = timestamps[:: 1 + len(timestamps) // _MAX_COMPARED_TIMESTAMPS]
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:

        def format_timestamps(texts: list[str]) -> tuple[str, ...]:
            query = "SELECT string_split(?, ',')::TIMESTAMPTZ[]::VARCHAR[]"
            return tuple(database.execute(query, [",".join(texts)]).fetchall()[0][0])

        def replace_timestamps() -> Cells:
            local = dict(zip(timestamps, format_timestamps(timestamps), strict=True))
            return dict(normalized) | {
                name: [_UTC_TIMESTAMP.sub(lambda m: local[m[0]], cell) for cell in normalized[name]]
                for name in timestamps_by_name
            }

        tried = {format_timestamps(sample)}
        yield replace_timestamps()
        for [zone] in database.execute("SELECT name FROM pg_timezone_names()").fetchall():
            database.execute("SET TimeZone = ?", [zone])
            if (signature := format_timestamps(sample)) not in tried:
                tried.add(signature)
                yield replace_timestamps()
