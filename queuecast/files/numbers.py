"""Numbers as people spell them: with decimal commas, thousands marks and typographic signs."""

import re
from collections.abc import Iterable

NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})

_TIDY = str.maketrans("−\u00a0\u202f\u2009\u2019", "-   '")
_TIDY |= {0xFF00 + code - 0x20: code for code in range(0x2B, 0x3A)}  # Full-width signs, marks and digits.
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
        rf"|\d+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:[eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def plain_number(cell: str, decimal_mark: str) -> str | None:
    """The cell as Python spells numbers, or None if it is no number with that decimal mark."""
    cell = cell.translate(_TIDY).strip().removeprefix("'")
    return cell.translate(_TO_PLAIN[decimal_mark]) if _SPELLINGS[decimal_mark].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return any(plain_number(cell, mark) for mark in ".,")


def evident_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in only one way, as "0,5" can and "1,234" cannot."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if plain_number(cell, mark)]
            if len(marks) == 1:
                return marks[0]
    return None
