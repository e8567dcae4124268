"""Writing a table as CSV or JSON Lines, so that `read_table` gives the same values back."""

import csv
import gzip
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from io import StringIO
from pathlib import Path

import msgspec

from queuecast.files.atomic import atomic_write, check_writable
from queuecast.files.csv_rows import guard
from queuecast.files.errors import InputError

Cell = str | int | float | bool | None


def write_table(path: str | Path, names: Sequence[str], batches: Iterable[Iterable[Sequence[Cell]]]) -> None:
    """Write batches of rows, one at a time, in the format of the extension. None is an empty cell."""
    as_csv = _is_csv(path)
    with atomic_write(path, binary=True) as raw:
        # No name and no time in the gzip header: the same rows give the same bytes.
        packed = str(path).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", 3, raw, mtime=0) if packed else nullcontext(raw) as file:
            if as_csv:
                file.write(csv_lines([names]))
            for rows in batches:
                file.write(csv_lines(rows) if as_csv else json_lines(names, rows))


def check_table_path(path: str | Path) -> None:
    """Fail now, not after a long run, if `write_table` could not write there."""
    _is_csv(path)
    check_writable(path)


def csv_lines(rows: Iterable[Sequence[Cell]]) -> bytes:
    text = StringIO()
    guarded = ([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text).writerows(guarded)  # Ends lines in \r\n, and so quotes a cell that has either.
    return text.getvalue().encode(errors="replace")


def json_lines(names: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    objects = [
        {name: cell for name, cell in zip(names, row, strict=True) if cell is not None} for row in rows
    ]
    return msgspec.json.Encoder().encode_lines(objects)


def _is_csv(path: str | Path) -> bool:
    extension = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if extension not in (".csv", ".jsonl", ".ndjson", ""):
        raise InputError(
            f"Cannot write {path}: end its name in .csv or .jsonl, with .gz after it if you like."
        )
    return extension in (".csv", "")
