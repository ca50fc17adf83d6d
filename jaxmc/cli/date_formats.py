"""Compare two columns of dates when one was rewritten in another format, as spreadsheets do."""

import contextlib
import dataclasses
import datetime
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<meridiem>[ap]m)?"
_TIME_ONLY = re.compile(_TIME, re.IGNORECASE)
_DATE = re.compile(
    r"(?:[a-z]+, )?(?P<first>\d{1,4}|[a-z]{3,9})[-/. ] ?(?P<middle>\d\d?|[a-z]{3,9})[-/., ] ?"
    rf"(?P<last>\d{{1,4}})(?:,?[t ]+{_TIME}\s*(?P<offset>z|utc|[-+]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_SECOND, _MINUTE, _DAY = 10**6, 60 * 10**6, 86_400 * 10**6  # in microseconds
_SERIAL_EPOCH = datetime.datetime(1899, 12, 30)  # a spreadsheet's day 0
_SERIAL_RANGE = 3_000, 80_000  # 1908 to 2119
_SAMPLE_SIZE = 50
_MAX_ZONE_SHIFT, _ZONE_STEP = 23 * 60 * _MINUTE, 15 * _MINUTE
_MONTH = re.compile(r"(19|20)\d\d-(0[1-9]|1[0-2])")

Encoding = tuple[np.ndarray, np.ndarray]  # comparable integers for the old and the new cells


class DateFormat(NamedTuple):
    orders: Sequence[str]  # those of "ymd", "dmy" and "mdy" that fit the most cells
    resolution: int  # the largest of a day, minute, second and microsecond that divides all


@dataclasses.dataclass(frozen=True)
class DateColumn:
    format: DateFormat
    clock_times: dict[str, np.ndarray]  # microseconds, by order; -1 for a cell that is no date
    offsets: np.ndarray | None  # microseconds ahead of UTC, if the cells state them


def normalize_time(cell: str) -> str:
    """Return one text for 13:05:00 and 1:05 PM. Other cells are returned unchanged."""
    match = _TIME_ONLY.fullmatch(cell) if ":" in cell else None
    return cell if match is None else f"{_parse_time(match)} us"


def parse_dates(cells: Sequence[str]) -> DateColumn | None:
    """Return None unless most of the first non-empty cells are dates."""
    if all(map(_MONTH.fullmatch, filter(None, cells))):
        cells = [cell and f"{cell}-01" for cell in cells]
    sample = list(itertools.islice(filter(None, cells), _SAMPLE_SIZE))
    if 2 * sum(_DATE.fullmatch(cell) is not None for cell in sample) <= len(sample):
        return None
    clock_times = {order: np.full(len(cells), -1) for order in ("ymd", "dmy", "mdy")}
    offsets, has_offsets = np.zeros(len(cells), np.int64), False
    for index, match in enumerate(map(_DATE.fullmatch, cells)):
        if match is None:
            continue
        fields, time = match.group("first", "middle", "last"), _parse_time(match)
        for order in ("ymd",) if re.fullmatch(r"\d{4}", fields[0]) else ("dmy", "mdy"):
            with contextlib.suppress(ValueError):
                clock_times[order][index] = _count_days(fields, order) * _DAY + time
        if match["offset"]:
            offsets[index], has_offsets = _parse_offset(match["offset"]), True
    counts = {order: np.count_nonzero(times >= 0) for order, times in clock_times.items()}
    orders = [order for order, count in counts.items() if count == max(counts.values())]
    times = clock_times[orders[0]][clock_times[orders[0]] >= 0]
    resolution = next(unit for unit in (_DAY, _MINUTE, _SECOND, 1) if not np.any(times % unit))
    return DateColumn(DateFormat(orders, resolution), clock_times, offsets if has_offsets else None)


def parse_serial_dates(cells: Sequence[str]) -> DateColumn | None:
    """Read a spreadsheet's day numbers, such as 45322.5, to the nearest second."""
    dates = [""] * len(cells)
    for index, cell in enumerate(cells):
        if cell:
            if not re.fullmatch(r"\d+([.,]\d+)?", cell):
                return None
            if not _SERIAL_RANGE[0] < (days := float(cell.replace(",", "."))) < _SERIAL_RANGE[1]:
                return None
            dates[index] = str(_SERIAL_EPOCH + datetime.timedelta(seconds=round(days * 86_400)))
    return parse_dates(dates)


def list_encodings(old: DateColumn, new: DateColumn) -> Iterator[list[Encoding]]:
    """Yield the ways in which `old` may have become `new`, grouped, least lossy group first."""
    orders = [(order, order) for order in old.format.orders if order in new.format.orders]
    orders = orders or list(itertools.product(old.format.orders, new.format.orders))
    old_offsets, new_offsets = (0 if c.offsets is None else c.offsets for c in (old, new))
    shifts = [(old_offsets, new_offsets)]
    if (old.offsets is None) != (new.offsets is None):
        shifts.append((0, 0))  # the offset was dropped without converting to UTC
    resolution = max(old.format.resolution, new.format.resolution)
    roundings = [(1, 0)]
    if old.format.resolution != new.format.resolution:
        roundings += [(resolution, 0), (resolution, min(resolution, _SECOND) // 2)]

    def encode_times(
        times: np.ndarray, shift: np.ndarray | int, unit: int, bias: int
    ) -> np.ndarray:
        return np.where(times < 0, -1, (times - shift + bias) // unit)

    for unit, bias in roundings:
        yield [
            (
                encode_times(old.clock_times[old_order], old_shift, unit, bias),
                encode_times(new.clock_times[new_order], new_shift, unit, bias),
            )
            for old_order, new_order in orders
            for old_shift, new_shift in shifts
        ]


def may_be_same_time(old_cell: str, new_cell: str) -> bool:
    """Whether two dates agree in some order of their fields and in some time zones.

    A cell in an unknown format agrees with any other, unless just one of them is empty.
    """
    old_times, new_times = _list_readings(old_cell), _list_readings(new_cell)
    if not (old_times and new_times):
        return bool(old_cell) == bool(new_cell)
    # In whole minutes, because seconds may have been dropped.
    shifts = ((old // _MINUTE - new // _MINUTE) * _MINUTE for old in old_times for new in new_times)
    return any(abs(shift) <= _MAX_ZONE_SHIFT and shift % _ZONE_STEP == 0 for shift in shifts)


def _list_readings(cell: str) -> list[int]:
    """Return the clock time for each order of the fields that gives a valid date."""
    dates = parse_dates([cell]) or parse_serial_dates([cell])
    times = dates.clock_times.values() if dates else ()
    return [int(time) for [time] in times if time >= 0]


def _count_days(fields: Sequence[str], order: str) -> int:
    """Ignore the century, which a two-digit year lacks. Raise ValueError for an invalid date."""
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
    return datetime.date(2000 + int(year) % 100, month_number, int(day)).toordinal()


def _parse_time(match: re.Match[str]) -> int:
    hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].lower() == "pm")
    seconds = float((match["second"] or "0").replace(",", "."))
    return (60 * hour + minute) * _MINUTE + round(seconds * _SECOND)


def _parse_offset(text: str) -> int:
    digits = re.sub(r"\D", "", text)
    minutes = 60 * int(digits[:2] or 0) + int(digits[2:] or 0)
    return (-minutes if text.startswith("-") else minutes) * _MINUTE
