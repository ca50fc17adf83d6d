"""One reader per file format. Each returns rows of text and enforces the size limits."""

import argparse
import bz2
import codecs
import contextlib
import csv
import dataclasses
import datetime
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Literal

import clevercsv
import duckdb

from jaxmc.cli.messages import CommandError, print_note, quote_value, suggest_choice

MAX_BYTES = 2**29  # after decompression
MAX_CELLS = 50_000_000
MAX_COLUMNS = 100_000
COMPRESSIONS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
PARQUET_SUFFIXES = (".parquet", ".pq")

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".zst", ".7z", ".feather"),
)
_READ_ERRORS = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_VARIABLE_LENGTH_TYPES = ("varchar", "blob", "list", "array", "struct", "map")
_CHUNK_BYTES = 2**20
_SAMPLE_CHARACTERS = 50_000

type Row = tuple[int, list[str]]  # the 1-based line number, and the cells


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a table. None means that the value is detected."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    header_lines: range | None = None  # empty if the file has no header
    footer_row_count: int | None = None
    quotes: Literal["standard", "literal"] | None = None
    text_columns: tuple[str, ...] = ()
    # For a file that jaxmc wrote: the header is the row with a name that ends in this one, and
    # every later row is data.
    key_column: str | None = None

    @classmethod
    def from_arguments(cls, options: argparse.Namespace) -> "ReadOptions":
        return cls(
            delimiter=options.delimiter,
            decimal={"point": ".", "comma": ","}.get(options.decimal),
            encoding=options.encoding,
            sheet=options.sheet,
            header_lines=options.header_row,
            footer_row_count=options.footer_rows,
            quotes=options.quotes,
            text_columns=tuple(options.text),
        )


def read_rows(path: Path, options: ReadOptions) -> tuple[list[Row], str | None]:
    """Return the non-blank rows, and the delimiter, which is None for Parquet and xlsx."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise CommandError(f"Cannot read {suffix} files. Save {path} as CSV, Parquet or xlsx.")
    if options.sheet is not None and suffix not in _WORKBOOK_SUFFIXES:
        raise CommandError(f"--sheet is for xlsx workbooks, and {path} is not one.")
    try:
        _check_size(path, byte_count=path.stat().st_size)
        if suffix in PARQUET_SUFFIXES:
            return _collect_rows(path, _read_parquet(path)), None
        if suffix in _WORKBOOK_SUFFIXES:
            return _collect_rows(path, _read_workbook(path, options.sheet)), None
        return _read_delimited(path, options)
    except (*_READ_ERRORS, duckdb.Error) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise CommandError(f"Cannot read {path}: {reason}") from error


@contextlib.contextmanager
def open_temporary_database() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """Yield a connection and a temporary path. DuckDB expands a user's path as a glob or URL."""
    with tempfile.TemporaryDirectory() as directory:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "temp_directory": directory,
        }
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            # The defaults follow TZ and the locale, and change the text of a timestamp.
            database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
            yield database, Path(directory, "table")


def _check_size(
    path: Path, byte_count: int = 0, cell_count: int = 0, column_count: int = 0
) -> None:
    for count, maximum, unit in (
        (byte_count, MAX_BYTES, "bytes once decompressed"),
        (cell_count, MAX_CELLS, "cells"),
        (column_count, MAX_COLUMNS, "columns"),
    ):
        if count > maximum:
            raise CommandError(f"{path} has more than {maximum:,} {unit}. Use a part of it.")


def _collect_rows(path: Path, rows: Iterable[Row]) -> list[Row]:
    """Drop blank rows. The limit applies to the rectangle that the rows are later padded to."""
    collected, width = [], 0
    for row in rows:
        cells = row[1]
        if len(cells) > width:
            width = len(cells)
            _check_size(path, column_count=width)
        if cells and (cells[0].strip() or "".join(cells).strip()):
            collected.append(row)
        if len(collected) * width > MAX_CELLS:
            _check_size(path, cell_count=len(collected) * width)
    return collected


def _read_delimited(path: Path, options: ReadOptions) -> tuple[list[Row], str]:
    suffix = path.suffix.lower()
    open_file = _open_zip_member if suffix == ".zip" else COMPRESSIONS.get(suffix, io).open
    with open_file(path, "rb") as file:
        data, delimiter = _scan_text(path, file, options)
    lines = io.TextIOWrapper(data, options.encoding, newline="")
    if lines.read(1) != "\ufeff":
        lines.seek(0)
    return _collect_rows(path, _parse_lines(path, lines, delimiter, options)), delimiter


@contextlib.contextmanager
def _open_zip_member(path: Path, _mode: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.match("__MACOSX/|.*/$", name)]
        if len(names) != 1:
            raise CommandError(f"{path} holds {len(names)} files, not one. Unpack it first.")
        with archive.open(names[0]) as member:
            yield member


def _scan_text(path: Path, file: IO[bytes], options: ReadOptions) -> tuple[io.BytesIO, str]:
    """Buffer `file`, and return it with its delimiter.

    Cells are counted chunk by chunk from delimiters and line breaks, so an oversized file is
    refused before any row is allocated.
    """
    data, delimiter = io.BytesIO(), options.delimiter
    decoder = codecs.getincrementaldecoder(options.encoding)()
    line_count = delimiter_count = line_width = 0
    while True:
        chunk = file.read(_CHUNK_BYTES)
        data.write(chunk)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            line = line_count + error.object.count(b"\n", 0, error.start) + 1
            raise CommandError(
                f"{path} is not {options.encoding} text, from line {line}. Save it as CSV UTF-8, "
                "or give --encoding, such as cp1252 or utf-16."
            ) from error
        if "\0" in text:
            line = line_count + text.count("\n", 0, text.index("\0")) + 1
            raise CommandError(
                f"{path} has a NUL byte on line {line}. Remove it, or check --encoding."
            )
        delimiter = delimiter or _detect_delimiter(text.removeprefix("\ufeff"), options)
        delimiter_count += text.count(delimiter)
        line_count += max(text.count("\n"), text.count("\r"))
        line_start = max(text.rfind("\n"), text.rfind("\r")) + 1
        line_width = (0 if line_start else line_width) + text.count(delimiter, line_start)
        _check_size(path, data.tell(), delimiter_count + line_count, line_width)
        if not chunk:
            data.seek(0)
            return data, delimiter


def _detect_delimiter(text: str, options: ReadOptions) -> str:
    # Quoted fields are masked, because prose has many commas.
    quoted_field = '"' if options.quotes == "literal" else '"[^"]*"'
    sample = re.sub(quoted_field, "x", text[:_SAMPLE_CHARACTERS])
    # DuckDB's sniffer fails on a title row and on decimal commas.
    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|")
    return (dialect and dialect.delimiter) or ","  # a single column has no delimiter


def _parse_lines(
    path: Path, lines: Iterable[str], delimiter: str, options: ReadOptions
) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    quoting: Any = csv.QUOTE_NONE if options.quotes == "literal" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    line, has_multiline_field, merged_lines = 1, False, None
    try:
        for cells in reader:
            if reader.line_num > line and options.key_column is None:
                if _splits_into_rows(cells, delimiter):
                    merged_lines = merged_lines or (line, reader.line_num)
                else:
                    has_multiline_field = True
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise CommandError(
            f"{path}, line {line}: a quote is not closed properly. If quote marks are part of the "
            "text, give --quotes literal. Otherwise correct the line, or give --delimiter."
        ) from error
    # In a file with multi-line prose, some fields have a row's count of commas by chance.
    is_explained = has_multiline_field and delimiter != "\t"
    if merged_lines and not is_explained and options.quotes is None:
        raise CommandError(
            f"{path}, lines {merged_lines[0]} to {merged_lines[1]} are one row if quote marks "
            "enclose a field, and several rows otherwise. Give --quotes standard or "
            "--quotes literal."
        )


def _splits_into_rows(cells: list[str], delimiter: str) -> bool:
    """Whether each line of a multi-line record has the delimiters of a complete row."""
    lines = re.split("[\r\n]+", delimiter.join(cells))
    counts = {line.count(delimiter) for line in lines if line}
    return len(counts) == 1 and min(counts) >= max(len(cells) - 1, 1)


def _read_parquet(path: Path) -> Iterator[Row]:
    with open_temporary_database() as (database, temporary_path):
        shutil.copyfile(path, temporary_path)
        try:
            table = database.read_parquet(str(temporary_path), hive_partitioning=False)
        except duckdb.Error as error:
            raise CommandError(f"{path} is damaged, or is not a Parquet file.") from error
        _check_size(path, column_count=len(table.columns))
        [(byte_count, cell_count)] = database.execute(
            "SELECT sum(total_uncompressed_size), sum(num_values) FROM parquet_metadata(?)",
            [str(temporary_path)],
        ).fetchall()
        _check_size(path, byte_count or 0, cell_count or 0)
        # The metadata counts a dictionary-encoded string once, however many rows repeat it.
        lengths = [
            f"sum(strlen(#{index}::VARCHAR))"
            for index, column_type in enumerate(table.types, start=1)
            if column_type.id in _VARIABLE_LENGTH_TYPES
        ]
        if lengths:
            [byte_counts] = table.aggregate(", ".join(lengths)).fetchall()
            _check_size(path, byte_count=sum(filter(None, byte_counts)))
        yield 0, table.columns
        text = table.select("coalesce(COLUMNS(*)::VARCHAR, '')")
        yield from enumerate(map(list, text.fetchall()), start=1)


def _read_workbook(path: Path, sheet_name: str | None) -> Iterator[Row]:
    import openpyxl  # slow to import

    with zipfile.ZipFile(path) as archive:
        _check_size(path, byte_count=sum(member.file_size for member in archive.infolist()))
    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(workbook):
            sheet = _select_sheet(workbook, sheet_name)
            sheet.reset_dimensions()  # some writers store wrong dimensions
            cell_count = 0
            for line, values in enumerate(sheet.values, start=1):
                cell_count += len(values)
                _check_size(path, cell_count=cell_count)
                yield line, ["" if value is None else _format_value(value) for value in values]
    except (LookupError, SyntaxError, TypeError, ValueError) as error:
        raise CommandError(f"{path} is damaged, or is not an xlsx workbook: {error}") from error


def _select_sheet(workbook: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    if name is None:
        name = next(iter(sheets), "")
        if len(sheets) > 1:
            print_note(
                f"Reading {quote_value(name)}, the first of {len(sheets)} sheets. For another, "
                "give --sheet."
            )
    if name not in sheets:
        raise CommandError(
            f"There is no sheet {quote_value(name)}. {suggest_choice(name, [*sheets])}"
        )
    return sheets[name]


def _format_value(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
