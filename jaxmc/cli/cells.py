"""Parse the text of a cell as a number with a unit, a date, or a missing value."""

import datetime
import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

DECIMAL_MARKS = ".,"
DATE_UNIT = "date"

_MISSING_MARKERS = frozenset(
    ["", "?", "na", "n/a", "n.a.", "nan", "<na>", "null", "(null)", "\\n", "(blank)"]
)
# Excel's errors in any language (#VALUE!, #¡REF!, #N/A), its overflow marks, and LibreOffice's.
_SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?[^\W\d][\w/.]*[!?]|#([^\W\d]/[^\W\d]( .+)?|div/0|value|ref|nv|n\.a\.|getting_data)|"
    r"#{3,}|err:\d{3}",
    re.IGNORECASE,
)
# In a text column these can be categories.
_MISSING_NUMBER = re.compile(r"none|missing|nat|[-.\u2013\u2014]+|[+-]?inf(inity)?", re.IGNORECASE)
_SKIP = re.compile(r"/s|[/(\[]?skip(ped)?( it| this)?\W*", re.IGNORECASE)
_NO_ANSWER = re.compile(r"\?[?!]*|[-._\u2013\u2014\u2026]+|tb[cd]|to[- ]?do", re.IGNORECASE)
_NUMBER_PATTERNS = {
    mark: re.compile(
        r"(?P<prefix>[$€£¥]?) ?(?P<sign>[-+(]?)(?P<infix>[$€£¥]?)"
        rf"(?P<integer>[1-9]\d{{0,2}}(?:[{separator} '\u2019]\d{{3}})+"
        rf"|[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}}|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?"
        r"(?P<closing>[-)]?)(?P<suffix> ?[%$€£¥]| [^\W\d_]{1,3}|)"
    )
    for mark, separator in (".,", ",.")
}
# Other prefixes, as in "INV 204", mark identifiers.
_CURRENCY = (
    r"[A-Z]{0,2}[$¢£¥\u20a0-\u20c0฿]|Rs\.?|Rp|kr\.?|Fr\.|zł|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|"
    r"INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|SGD|HKD|AED|SAR|ILS|IDR|THB|NGN|PHP|MYR|RM|VND"
)
_UNIT_WORD = r"[^\W\d_]{1,12}[23]?\.?"
_MEASUREMENT = re.compile(
    rf"(?P<sign>[-+(]?)(?P<prefix>{_CURRENCY})? ?(?P<number>[-+(]?[.,]?\d(?:[\d.,'\u2019 ]*\d)?"
    rf"(?:[eE][-+]?\d+)?[-)]?) ?(?P<suffix>(?:{_CURRENCY}|[%‰°\"']|°? ?{_UNIT_WORD}|sq\.? \w+)?"
    rf"(?:/\d*{_UNIT_WORD})*)(?P<closing>\)?)"
)
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d\S*)?")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}\.\d{3}|\d*)")


def normalize_text(text: str) -> str:
    """Apply NFC, remove byte-order marks and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").split())


def is_spreadsheet_error(cell: str) -> bool:
    return _SPREADSHEET_ERROR.fullmatch(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    """Whether `cell` marks a missing value in a column of any type."""
    return cell.strip().casefold() in _MISSING_MARKERS or is_spreadsheet_error(cell)


def is_missing_number(cell: str) -> bool:
    """Whether `cell` marks a missing value in a numeric column."""
    return is_missing(cell) or _MISSING_NUMBER.fullmatch(cell.strip()) is not None


def is_skip(cell: str) -> bool:
    return _SKIP.fullmatch(normalize_text(cell)) is not None


def is_no_answer(cell: str) -> bool:
    """Whether `cell` is typed in place of a label that is not known, such as `skip` or `??`."""
    return is_skip(cell) or _NO_ANSWER.fullmatch(normalize_text(cell)) is not None


def is_number(cell: str) -> bool:
    """Whether `parse_quantity` accepts `cell` with either decimal mark."""
    return any(parse_quantity(cell, mark) for mark in DECIMAL_MARKS)


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def parse_quantity(cell: str, mark: str) -> tuple[float, str] | None:
    """Return the value and unit of a number in a spreadsheet's format, such as `($1,200.50)`.

    `mark` is the decimal mark. An ISO date gives the days since 1970, with unit `DATE_UNIT`.
    """
    cell = _normalize_number(cell)
    if (match := _NUMBER_PATTERNS[mark].fullmatch(cell)) is None:
        return _parse_date(cell)
    signs = match["sign"] + match["closing"]
    if signs not in ("", "+", "-", "()"):
        return None
    digits = re.sub(r"\D", "", match["integer"])
    value = float(f"0{digits}.{match['fraction'] or 0}{match['exponent'] or ''}")
    unit = match["prefix"] + match["infix"] + match["suffix"].strip()
    return (-value if signs in ("-", "()") else value, unit) if math.isfinite(value) else None


def parse_measurement(cell: str, mark: str) -> tuple[float, str] | None:
    """As `parse_quantity`, with any unit or currency: `50kg`, `3 years`, `CHF 12.50`."""
    if cell[:4].isalpha():  # the fast path for text: no currency prefix is this long
        return None
    if (quantity := parse_quantity(cell, mark)) is None:
        if (match := _MEASUREMENT.fullmatch(_normalize_number(cell))) is None:
            return None
        number = parse_quantity(match["sign"] + match["number"] + match["closing"], mark)
        if number is None:
            return None
        quantity = number[0], (match["prefix"] or "") + match["suffix"]
    value, unit = quantity
    if unit in _ORDINAL_SUFFIXES:
        return value, "th"
    return value, unit.removesuffix("s") if len(unit) > 2 else unit  # 1 day, 2 days


def detect_unit(cell: str) -> str | None:
    """Return the unit, which is "" for a plain number, or None if `cell` is not a number."""
    measurement = parse_measurement(cell, ".") or parse_measurement(cell, ",")
    return measurement[1] if measurement else None


def parse_plain_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """The fast path: return floats if all cells are empty or unambiguous Python literals."""
    try:
        values = np.array([cell or "nan" for cell in cells] if "" in cells else cells, float)
    except ValueError:
        return None
    joined = "".join(cells)
    if "_" in joined:
        return None
    if "." in joined and all(_AMBIGUOUS_NUMBER.fullmatch(cell.strip()) for cell in cells):
        return None
    return np.where(np.isfinite(values), values, np.nan)


def _normalize_number(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")


def _parse_date(cell: str) -> tuple[float, str] | None:
    if not _ISO_DATE.fullmatch(cell):
        return None
    try:
        timestamp = datetime.datetime.fromisoformat(cell)
    except ValueError:
        return None
    elapsed = timestamp.replace(tzinfo=timestamp.tzinfo or datetime.UTC) - _EPOCH
    return elapsed / datetime.timedelta(days=1), DATE_UNIT
