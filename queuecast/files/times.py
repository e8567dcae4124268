"""A column of dates or clock readings as nanoseconds since its earliest.

The subtraction is exact. A float holds today's epoch seconds to a quarter of a microsecond only, and the same
requests would otherwise give other results with epoch times than with relative ones.
"""

import re
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from queuecast.files.column import Column
from queuecast.files.dates import DAY_NS, NS_PER_S, day_number, parse_moment
from queuecast.files.numbers import is_number, plain_number

UNIT_NS = {
    "s": NS_PER_S,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
    "min": 60 * NS_PER_S,
    "h": 3600 * NS_PER_S,
    "d": DAY_NS,
}
MAX_SPAN_NS = 3660 * DAY_NS

_EPOCH_RANGE_S = (1e9, 4e9)  # The years 2001 to 2096.
_FLOAT_IS_EXACT_NS = 1e15
_ISO_LINES = re.compile(r"(?:20..-..-..[ T]..:..:..(?:\.[0-9]{1,9}+)?+\n)*+")  # NumPy checks the rest.
_ROUNDED = re.compile(r"\s*\d(?:[.,]\d{1,5})?E\+\d\d\s*")
_COMPACT_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d")
_SHORT_DATE = re.compile(r"\d\d\D\d\d?\D\d\d?\D*")
_UTC_SUFFIXES = ("+00:00\n", "Z\n")
_A_TIME = "a time, such as 2024-05-12 18:15:46.68 or a number of seconds"

_Nanoseconds = NDArray[np.int64]


def holds_numbers(column: Column) -> bool:
    return is_number(next(column.cells(), ""))


def holds_compact_dates(column: Column) -> bool:
    """As 20240513100000, which would pass for a number."""
    return all(map(_COMPACT_DATE.fullmatch, column.cells()))


def epoch_unit(reading: float) -> str | None:
    """The unit in which `reading` is a time of this century, counted from 1970."""
    first, last = _EPOCH_RANGE_S
    units = ("s", "ms", "us", "ns")
    return next((unit for unit in units if first <= reading * UNIT_NS[unit] / NS_PER_S < last), None)


def elapsed_from_numbers(column: Column, readings: NDArray[np.float64], unit: str) -> _Nanoseconds:
    """`readings` are the column's numbers. Where they are too coarse, the digits are read again."""
    unit_ns = UNIT_NS[unit]
    if float(readings.max()) - float(readings.min()) > MAX_SPAN_NS / unit_ns or abs(readings[0]) > 1e20:
        raise _stray(column, readings)
    if np.abs(readings).max() * unit_ns < _FLOAT_IS_EXACT_NS:
        exact = np.rint(readings * unit_ns).astype(np.int64)
        return exact - int(exact.min())
    _refuse_rounded(column, readings, unit)
    mark = column.decimal_mark()
    origin = Decimal(int(readings.min()))
    exact = np.fromiter(
        (round((Decimal(_plain(cell, mark)) - origin) * unit_ns) for cell in column.cells()),
        np.int64,
        len(column),
    )
    return exact - int(exact.min())


def elapsed_from_dates(column: Column, dates: Column | None = None) -> _Nanoseconds:
    """`dates` has the days, if `column` has only the times of day."""
    exact = _iso_dates(column)
    if exact is None:
        exact = _any_dates(column, dates)
    if int(exact.max()) - int(exact.min()) > MAX_SPAN_NS:
        raise _stray(column, exact.astype(np.float64))
    return exact - int(exact.min())


def _refuse_rounded(column: Column, readings: NDArray[np.float64], unit: str) -> None:
    """A spreadsheet shows 1715558340123 as 1.71556E+12, and saves what it shows."""
    if epoch_unit(float(readings[0])) == unit and all(map(_ROUNDED.fullmatch, column.cells())):
        raise column.error(
            0, "a time with all its digits", "A spreadsheet has rounded them; use the file as it was before."
        )


def _plain(cell: str, mark: str) -> str:
    return cell if cell.replace(".", "").isdecimal() and mark == "." else plain_number(cell, mark) or cell


def _stray(column: Column, readings: NDArray[np.float64]) -> Exception:
    row = int(np.abs(readings / 2 - np.sort(readings)[len(readings) // 2] / 2).argmax())
    return column.error(row, "a time within ten years of the others", "Check that all have the same unit.")


def _iso_dates(column: Column) -> _Nanoseconds | None:
    """The quick way, for the spelling that programs write: ISO 8601, all in UTC or all without a zone."""
    exact = np.empty(len(column), np.int64)
    first = next(column.cells()) + "\n"
    suffix = next((each for each in _UTC_SUFFIXES if first.endswith(each)), "\n")
    for start, cells in column.batches():
        lines = "\n".join([*cells, ""])
        if lines.count(suffix) != len(cells) or not _ISO_LINES.fullmatch(
            lines := lines.replace(suffix, "\n")
        ):
            return None
        try:
            exact[start : start + len(cells)] = np.array(lines.splitlines(), "datetime64[ns]").view(np.int64)
        except ValueError:
            return None
    return exact


def _any_dates(column: Column, dates: Column | None) -> _Nanoseconds:
    clock_ns, day_codes = np.empty(len(column), np.int64), np.empty(len(column), np.int64)
    days: dict[str, int] = {}
    zone = None
    for row, cell in enumerate(column.cells()):
        moment = parse_moment(cell)
        if moment is None:
            raise column.error(row, _A_TIME)
        if zone not in (None, moment.zone):
            raise column.error(row, "the same time zone in every row, or an offset such as +02:00 in each")
        if not moment.day and cell.count(":") < 2:
            raise column.error(row, _A_TIME, "A spreadsheet may have cut it to minutes and seconds.")
        zone, clock_ns[row], day_codes[row] = (
            moment.zone,
            moment.clock_ns,
            days.setdefault(moment.day, len(days)),
        )
    if list(days) == [""] and dates is not None and not dates.is_blank():
        days.clear()
        for row, moment in enumerate(map(parse_moment, dates.cells())):
            day_codes[row] = days.setdefault(moment.day if moment else "", len(days))
        column = dates
    elif list(days) == [""]:
        if (backwards := np.abs(np.diff(clock_ns)) > DAY_NS // 2).any():
            raise column.error(int(backwards.argmax()) + 1, "a date too, as the times seem to pass midnight")
        return clock_ns
    return _day_numbers(column, list(days), day_codes)[day_codes] * DAY_NS + clock_ns


def _day_numbers(column: Column, days: list[str], day_codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """By whichever order of day and month fits every date. If both do, they must agree on what elapsed."""
    orders = [[day_number(day, day_first) for day in days] for day_first in (False, True)]
    fitting = [np.array(numbers, np.int64) for numbers in orders if None not in numbers]
    if not fitting:
        code = max(numbers.index(None) for numbers in orders)
        raise column.error(int((day_codes == code).argmax()), _A_TIME)
    disagree = fitting[0] - fitting[0][0] != fitting[-1] - fitting[-1][0]
    if disagree.any():
        raise column.error(
            int(disagree[day_codes].argmax()),
            "a date that can be read in only one way",
            "Nothing says whether the day or the month comes first; write dates as 2024-05-12.",
        )
    if all(map(_SHORT_DATE.fullmatch, days)):  # From 24-05-13 to 24-05-14 is hardly a year.
        year_first = [number for day in days if (number := day_number("20" + day, False)) is not None]
        if len(year_first) == len(days) and max(year_first) - min(year_first) < np.ptp(fitting[0]):
            raise column.error(
                0, "a year of four digits", "It may come first or last; write dates as 2024-05-12."
            )
    return fitting[0]
