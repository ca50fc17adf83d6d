"""Output files: validate their paths, escape their cells, and replace them atomically."""

import contextlib
import csv
import io
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxmc import _serialization
from jaxmc.cli.cells import is_number
from jaxmc.cli.formats import COMPRESSIONS, PARQUET_SUFFIXES, open_temporary_database
from jaxmc.cli.messages import CommandError, escape_controls

_TEXT_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (
    *_TEXT_SUFFIXES,
    ".xlsx",
    *PARQUET_SUFFIXES,
    *(a + b for a in _TEXT_SUFFIXES for b in COMPRESSIONS),
)
_FORMULA_PREFIX = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r]")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+][0-9]{1,2})?")
_MAX_EXACT_DIGITS = 15
_MAX_XLSX_ROWS, _MAX_XLSX_COLUMNS, _MAX_XLSX_CELL_LENGTH = 1_048_576, 16_384, 32_767


def check_suffix(path: Path | None, suffixes: Sequence[str]) -> None:
    if path is not None and not path.name.lower().endswith(tuple(suffixes)):
        raise CommandError(f"The name {path} must end in one of {', '.join(suffixes)}.")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse an output that cannot be written, or that is an input or another output."""
    reserved_paths = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        resolved = Path(os.path.realpath(path))
        for other in reserved_paths:
            is_link = resolved.exists() and other.exists() and resolved.samefile(other)
            if is_link or resolved == Path(os.path.realpath(other)):
                raise CommandError(f"Writing {path} would overwrite {other}. Choose another name.")
        if resolved.exists() and not (resolved.is_file() and os.access(resolved, os.W_OK)):
            raise CommandError(f"Cannot write {path}: it is read-only, or is not a regular file.")
        with _report_write_errors(path), tempfile.TemporaryFile(dir=resolved.parent):
            reserved_paths.append(path)


@contextlib.contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    with _report_write_errors(path), _serialization.open_atomic(path) as file:
        yield file


def get_output_delimiter(path: Path, delimiter: str | None) -> str:
    """Choose by the suffix of `path`. A CSV keeps the input's `delimiter` if it is a semicolon."""
    uncompressed = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return {".tsv": "\t", ".csv": ";" if delimiter == ";" else ","}.get(
        uncompressed.suffix.lower(), ","
    )


def write_table(path: Path, rows: list[list[str]], delimiter: str | None) -> None:
    """Write `rows`, header first, in the format of the suffix. `delimiter` is the input's."""
    suffix = path.suffix.lower()
    with replace_file(path) as file:
        if suffix in PARQUET_SUFFIXES:
            file.write(_encode_parquet(rows))
        elif suffix == ".xlsx":
            _write_xlsx(file, rows)
        else:
            data = _encode_delimited(rows, get_output_delimiter(path, delimiter))
            file.write(COMPRESSIONS[suffix].compress(data) if suffix in COMPRESSIONS else data)


def escape_formula(cell: str) -> str:
    """Escape control characters, and prefix an apostrophe if a spreadsheet would run `cell`."""
    cell = escape_controls(cell.replace("\r\n", "\n"), keep="\n\t")
    is_safe = (
        cell.strip() in ("-", "+") or not _FORMULA_PREFIX.match(cell) or _is_signed_number(cell)
    )
    return cell if is_safe else f"'{cell}"


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell[1:]) else cell


def _is_signed_number(cell: str) -> bool:
    return cell.lstrip()[:1] in "-+" and (is_number(cell) or cell.lower() in ("-inf", "+inf"))


@contextlib.contextmanager
def _report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror or error}.") from error


def _encode_delimited(rows: list[list[str]], delimiter: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(escape_formula, row) for row in rows)
    # Without a byte-order mark, Excel misreads non-ASCII text.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _parse_exact_number(cell: str) -> int | float | None:
    """Return None if storing `cell` as a number would lose leading zeros or digits."""
    if not _DECIMAL.fullmatch(cell):
        return None
    is_short = sum(map(str.isdigit, cell)) <= _MAX_EXACT_DIGITS
    if cell.lstrip("-").isdigit():
        return int(cell) if is_short else None
    return float(cell) if is_short or repr(float(cell)) == cell else None


def _write_xlsx(file: BinaryIO, rows: list[list[str]]) -> None:
    import openpyxl  # slow to import
    from openpyxl.cell import WriteOnlyCell

    max_cell_length = max(len(cell) for row in rows for cell in row)
    if (
        len(rows) > _MAX_XLSX_ROWS
        or len(rows[0]) > _MAX_XLSX_COLUMNS
        or max_cell_length > _MAX_XLSX_CELL_LENGTH
    ):
        raise CommandError("The table or one of its cells is too large for xlsx. Write a CSV.")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def convert_cell(text: str) -> object:
        if not text or (number := _parse_exact_number(text)) is not None:
            return number if text else None
        cell = WriteOnlyCell(sheet, escape_controls(text, keep="\n\t"))
        cell.data_type = "s"  # or a leading = would make a formula
        cell.quotePrefix = _FORMULA_PREFIX.match(text) is not None  # even after an edit
        return cell

    for row in rows:
        sheet.append([convert_cell(text) for text in row])
    workbook.save(file)


def _encode_parquet(rows: list[list[str]]) -> bytes:
    cells, columns = {}, []
    for index, (name, *column) in enumerate(zip(*rows, strict=True)):
        value_types = {type(_parse_exact_number(cell)) for cell in column if cell}
        sql_type = (
            "VARCHAR"
            if type(None) in value_types
            else "DOUBLE"
            if float in value_types
            else "BIGINT"
        )
        cells[f"c{index}"] = np.array(column, object)
        alias = (name or f"Unnamed: {index}").replace('"', '""')
        columns.append(f"""nullif(c{index}::VARCHAR, '')::{sql_type} AS "{alias}" """)
    with open_temporary_database() as (database, scratch):
        database.register("cells", cells)
        database.sql(f"SELECT {', '.join(columns)} FROM cells").write_parquet(str(scratch))
        return scratch.read_bytes()
