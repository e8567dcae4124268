"""The guard that keeps our own CSV cells from being formulas, and taking it off again."""

import re

_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20"  # Some spreadsheets take the full-width ones too.
_NEEDS_GUARD = re.compile(rf"[{_SIGNS}'\s]|.*\s\Z", re.DOTALL)

# A spreadsheet that splits at semicolons or tabs sees no quotes around our cells, and starts new ones inside.
_BREAK, _FORMULA = r"(?<=[;\t\r\n])", rf"""(?=['" ]*+[{_SIGNS}])"""
_INNER_START = re.compile(_BREAK + _FORMULA)
_INNER_GUARD = re.compile(f"{_BREAK}'{_FORMULA}")


def guard(text: str) -> str:
    """Behind an apostrophe, a cell is no formula to a spreadsheet, and keeps its outer spaces."""
    if ";" in text or not text.isprintable():
        text = _INNER_START.sub("'", text)
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def unguard(cell: str) -> str:
    if "'" not in cell:
        return cell.strip()
    text = cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell, 1) else cell.strip()
    return _INNER_GUARD.sub("", text)
