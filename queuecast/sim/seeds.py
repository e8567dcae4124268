"""Means and confidence intervals over the runs of several seeds."""

from math import fsum, inf, sqrt
from typing import Any, TypeVar

from msgspec import Struct

S = TypeVar("S", bound=Struct)
_FRACTIONS = ("_attainment.", "_ratio.", "_usage.", "_share.", "_index.")

Intervals = dict[str, tuple[float, float]]
"""95% intervals of the mean, by a figure's path, such as `ttft_ms.p99`."""


def averaged(runs: list[S]) -> tuple[S, Intervals]:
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
    if isinstance(first, dict):
        keys = sorted(set().union(*values))
        return {key: _mean([value.get(key) for value in values], f"{path}{key}.", intervals) for key in keys}
    mean = first if len(set(values)) == 1 else fsum(values) / len(values)
    if len(values) > 1:
        from scipy.special import stdtrit

        deviation = sqrt(fsum((value - mean) ** 2 for value in values) / (len(values) - 1))
        margin = float(stdtrit(len(values) - 1, 0.975)) * deviation / sqrt(len(values))
        most = 1.0 if path.endswith(_FRACTIONS) else inf
        intervals[path.removesuffix(".")] = (max(0.0, mean - margin), min(most, mean + margin))
    return round(mean) if isinstance(first, int) else mean
