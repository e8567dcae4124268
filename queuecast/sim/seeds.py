"""Means and confidence intervals over the runs of several seeds."""

from math import fsum, sqrt
from typing import Any, TypeVar

from msgspec import Struct

S = TypeVar("S", bound=Struct)

Intervals = dict[str, tuple[float, float]]
"""95% intervals of the mean, by a figure's path, such as `ttft_ms.p99`."""


def pool(runs: list[S]) -> tuple[S, Intervals]:
    """The mean of every figure, counts rounded, and Student's interval around each."""
    intervals: Intervals = {}
    return (runs[0] if len(runs) == 1 else _mean(runs, "", intervals)), intervals


def _mean(values: list[Any], path: str, intervals: Intervals) -> Any:
    values = [value for value in values if value is not None]
    if not values:
        return None
    first = values[0]
    if isinstance(first, Struct):
        return type(first)(
            **{
                name: _mean([getattr(value, name) for value in values], f"{path}{name}.", intervals)
                for name in first.__struct_fields__
            }
        )
    mean = first if len(set(values)) == 1 else fsum(values) / len(values)
    if len(values) > 1:
        from scipy.special import stdtrit

        deviation = sqrt(fsum((value - mean) ** 2 for value in values) / (len(values) - 1))
        margin = float(stdtrit(len(values) - 1, 0.975)) * deviation / sqrt(len(values))
        intervals[path.removesuffix(".")] = (mean - margin, mean + margin)
    return round(mean) if isinstance(first, int) else mean
