"""The rows of a Parquet file."""

from collections.abc import Iterator
from io import BytesIO

import msgspec
import polars as pl

from queuecast.files.documents import MAX_DEPTH, too_deep
from queuecast.files.errors import InputError
from queuecast.files.rows import BATCH_ROWS, MAX_COLUMNS, MAX_ROWS, Batch, Source, too_many_cells
from queuecast.files.text import MAX_INFLATION, is_bomb


def parquet_batches(content: bytes, source: Source) -> Iterator[Batch]:
    source.place_word = "row"
    try:
        frame = _checked_frame(content, source.path)
        for start in range(0, max(len(frame), 1), BATCH_ROWS):
            part = frame.slice(start, BATCH_ROWS)
            columns = [column for series in part for column in _columns(series, series.name)]
            yield Batch(list(columns), range(start + 1, start + 1 + len(part)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{source.path} is a damaged Parquet file ({cause}). Fetch or write it again."
        ) from None


def _checked_frame(content: bytes, path: str) -> pl.DataFrame:
    """Its shape is known before any cell is unpacked, and the size of its texts before any is copied."""
    scan = pl.scan_parquet(BytesIO(content))
    rows = scan.select(pl.len()).collect().item()
    columns = sum(_leaves(dtype, 1, path) for dtype in scan.collect_schema().dtypes())
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise too_many_cells(path)
    if not is_bomb(len(content), rows * columns):
        frame = scan.collect()
        if not is_bomb(len(content), sum(map(_size_bytes, frame))):
            return frame
    raise InputError(
        f"{path} unpacks to more than {MAX_INFLATION} times its size, as a bomb does. If you trust it, save it as CSV."
    )


def _leaves(dtype: object, depth: int, path: str) -> int:
    if depth > MAX_DEPTH:
        raise too_deep(path)
    if isinstance(dtype, pl.Struct):
        return sum(_leaves(field.dtype, depth + 1, path) for field in dtype.fields)
    return _leaves(dtype.inner, depth + 1, path) if isinstance(dtype, pl.List | pl.Array) else 1


def _size_bytes(series: pl.Series) -> int:
    """A byte for a number. A text counts each time that it is used, though the file holds it once."""
    if isinstance(series.dtype, pl.Struct):
        return sum(map(_size_bytes, series.struct.unnest()))
    if isinstance(series.dtype, pl.List | pl.Array):
        return _size_bytes(series.explode())
    if isinstance(series.dtype, pl.Categorical | pl.Enum):
        return int(series.cat.len_bytes().cast(pl.Int64).sum())
    if isinstance(series.dtype, pl.String | pl.Binary):
        return int(series.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return len(series)


def _columns(series: pl.Series, name: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(series.dtype, pl.Struct):
        for inner in series.struct.unnest():
            yield from _columns(inner, f"{name}.{inner.name}")
    elif series.dtype.is_nested():
        yield (
            name,
            ["" if value is None else msgspec.json.encode(value).decode() for value in series.to_list()],
        )
    else:
        if isinstance(series.dtype, pl.Duration):
            series = series.dt.total_nanoseconds().cast(pl.Datetime("ns"))
        elif isinstance(series.dtype, pl.Binary):
            series = series.bin.encode("hex")
        yield name, series.cast(pl.String).fill_null("").to_list()
