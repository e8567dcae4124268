"""What training gives: a linear model of the logarithm of an answer's length."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import erfc, exp, pi, sqrt

import numpy as np
from numpy.typing import NDArray

SPREAD = 0.6
"""About how far the logarithm of one answer's length lies from the best estimate of it."""


@dataclass(frozen=True, slots=True, eq=False)
class Weights:
    intercept: float
    mean: float
    """Over all the answers trained on: the estimate for a request without text."""
    traits: tuple[float, ...]
    grams: NDArray[np.float32]
    models: Mapping[str, float]
    """How much longer each model answers than the text alone says."""


def miss_when_cut(miss: float) -> float:
    """An answer that was cut off would have gone on. This is the mean of a normal miss that is `miss` or more."""
    z = miss / SPREAD
    return miss if z > 20 else SPREAD * sqrt(2 / pi) * exp(-z * z / 2) / erfc(z / sqrt(2))
