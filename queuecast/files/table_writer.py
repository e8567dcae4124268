"""Writing a table as CSV or JSON Lines, so that `read_table` gives the same values back."""

import gzip
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import msgspec

from queuecast.files.atomic import atomic_write, check_writable
from queuecast.files.errors import InputError
from queuecast.files.formulas import guard

Cell = str | int | float | bool | None
Columns = Sequence[Sequence[Cell]]
"""Some rows of a table, a column at a time."""

_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')  # A spreadsheet may split at a semicolon or a tab too.


def write_table(path: str | Path, names: Sequence[str], batches: Iterable[Columns]) -> None:
    """Write the batches, one at a time, in the format of the extension. None is an empty cell."""
    as_csv = _is_csv(path)
    with atomic_write(path, binary=True) as raw:
        # No name and no time in the gzip header: the same rows give the same bytes.
        packed = str(path).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 3, raw, mtime=0) if packed else nullcontext(raw) as file:
            if as_csv:
                file.write(csv_lines([[name] for name in names]))
            for columns in batches:
                file.write(csv_lines(columns) if as_csv else json_lines(names, columns))


def check_table_path(path: str | Path) -> None:
    """Fail now, not after a long run, if `write_table` could not write there."""
    _is_csv(path)
    check_writable(path)


def csv_lines(columns: Columns) -> bytes:
    rows = map(",".join, zip(*map(_csv_cells, columns), strict=True))
    return "\n".join([*rows, ""]).encode()


def json_lines(names: Sequence[str], columns: Columns) -> bytes:
    rows = (zip(names, row, strict=True) for row in zip(*columns, strict=True))
    objects = [{name: cell for name, cell in row if cell is not None} for row in rows]
    return msgspec.json.Encoder().encode_lines(objects)


def _csv_cells(cells: Sequence[Cell]) -> list[str]:
    """Numbers are spelt as in JSON, which is exact and far quicker than the csv module."""
    spelt = msgspec.json.encode(cells).decode()
    if '"' not in spelt:
        return spelt[1:-1].replace("null", "").split(",") if cells else []
    texts = {cell: _csv_text(cell) for cell in set(cells) if isinstance(cell, str)}
    return [texts[cell] if isinstance(cell, str) else _csv_cells([cell])[0] for cell in cells]


def _csv_text(text: str) -> str:
    cell = guard(text)
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _is_csv(path: str | Path) -> bool:
    extension = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if extension not in (".csv", ".jsonl", ".ndjson", ""):
        raise InputError(
            f"Cannot write {path}: end its name in .csv or .jsonl, with .gz after it if you like."
        )
    return extension in (".csv", "")
