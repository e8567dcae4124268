"""The rows of a Parquet file."""

from collections.abc import Iterator
from io import BytesIO

import msgspec
import polars as pl

from queuecast.files.errors import InputError
from queuecast.files.rows import BATCH_ROWS, MAX_ROWS, Batch, Source


def parquet_batches(content: bytes, source: Source) -> Iterator[Batch]:
    source.place_word = "row"
    try:
        if pl.scan_parquet(BytesIO(content)).select(pl.len()).collect().item() > MAX_ROWS:
            raise InputError(f"{source.path} has more than {MAX_ROWS:,} rows. Use a part of it.")
        frame = pl.read_parquet(BytesIO(content))
        for start in range(0, max(len(frame), 1), BATCH_ROWS):
            part = frame.slice(start, BATCH_ROWS)
            columns = [column for series in part for column in _columns(series, series.name)]
            yield Batch(list(columns), range(start + 1, start + 1 + len(part)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{source.path} is a damaged Parquet file ({cause}). Fetch or write it again."
        ) from None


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
