"""Dates and times of day as people spell them."""

import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

NS_PER_S = 10**9
DAY_NS = 86_400 * NS_PER_S

_CLOCK = re.compile(
    r"(?P<day>.*?)(?:(?<![\d:])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:(?P<half>[ap])\.?m\b\.?)? ?(?P<zone>.*?)(?P<year> \d{4})?)?",
    re.ASCII,
)
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)(?!\d)", re.ASCII)
_WEB_LOG = re.compile(r"(?<=/\d{4}):", re.ASCII)  # 13/May/2024:10:00:00 +0200
_HALF_FIRST = re.compile("(上午|午前|오전)|下午|午後|오후")  # Chinese, Japanese and Korean a.m., then p.m.
_OFFSET = re.compile(r"(?:utc|gmt)? ?([+-])(\d\d?):?(\d\d)?(?: ?[\[(]?[a-z][a-z_/ ]*[\])]?)?", re.ASCII)
_ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_EPOCH = date(1970, 1, 1).toordinal()


@dataclass(frozen=True, slots=True)
class Moment:
    day: str
    """As written, for `day_number`, since its order may take the whole column to tell. "" if none."""
    clock_ns: int
    """From that day's midnight; in UTC if `zone` is "utc"."""
    zone: str
    """"utc" for any known offset; else the zone's name, or "" if none was given."""


def parse_moment(cell: str) -> Moment | None:
    text = " ".join(cell.lower().split()).removeprefix("'")
    if len(text) > 80:
        return None
    if not text.isascii() and (half := _HALF_FIRST.search(text)):
        text = text.replace(half[0], " ") + (" am" if half[1] else " pm")
    parts = _CLOCK.fullmatch(_WEB_LOG.sub(" ", _COMPACT.sub(r"\1-\2-\3 \4:\5:\6", text)))
    if not parts or not text:
        return None
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if hour > (12 if parts["half"] else 24) or minute > 59 or second > 60:
        return None
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    zone = parts["zone"] or ""
    if offset := _OFFSET.fullmatch(zone):
        zone, minute = "utc", minute - int(f"{offset[1]}1") * (60 * int(offset[2]) + int(offset[3] or 0))
    elif zone in _ZONE_HOURS:
        zone, hour = "utc", hour - _ZONE_HOURS[zone]
    elif not re.fullmatch("[a-z_/]*", zone):
        return None
    fraction_ns = int((parts["fraction"] or "")[:9].ljust(9, "0"))
    day = parts["day"] + (parts["year"] or "")
    return Moment(day, (3600 * hour + 60 * minute + second) * NS_PER_S + fraction_ns, zone)


@lru_cache(maxsize=4096)
def day_number(day: str, day_first: bool) -> int | None:
    """Days since 1970, or None if it is no date. `day_first` settles 01/02/2024; 01.02.2024 is day first."""
    numbers = re.findall(r"\d+", day, re.ASCII)
    months = [_MONTHS.index(word[:3]) + 1 for word in re.findall("[a-z]+", day) if word[:3] in _MONTHS]
    if len(numbers) + len(months) != 3 or len(months) > 1:
        return None
    if len(numbers[0]) == 4:
        year, month, day_of_month = (
            int(numbers[0]),
            months[0] if months else int(numbers[1]),
            int(numbers[-1]),
        )
    elif months:
        year, month, day_of_month = int(numbers[1]), months[0], int(numbers[0])
    else:
        month, day_of_month, year = map(int, numbers)
        if day_first or "." in day:
            month, day_of_month = day_of_month, month
    year += 2000 if year < 100 else 0
    try:
        return date(year, month, day_of_month).toordinal() - _EPOCH if 1900 <= year < 2180 else None
    except (ValueError, OverflowError):
        return None
