"""How good estimates of length are."""

import numpy as np
from msgspec import Struct

from queuecast.traces.trace import Floats, Ints

SHORT_TOKENS, LONG_TOKENS = 200, 800
"""A short answer has fewer than the first, and a long one at least the second."""

_MOST_PAIRED = 2_000
_RESAMPLES = 1_000


class Score(Struct, frozen=True, kw_only=True):
    """Intervals are 95%, by the bootstrap."""

    rows: int
    short: int
    long: int
    ranking_accuracy: float | None
    """Of the pairs of a short and a long answer, the share that the estimates put in order."""
    ranking_interval: tuple[float, float] | None
    all_pairs_accuracy: float | None
    """The same of all pairs of unequal length."""
    log_error: float
    """The mean of |ln(predicted / true)|."""
    log_error_interval: tuple[float, float]


def ranking_accuracy(predicted: Floats, true: Ints) -> float | None:
    """A tie counts half. None without such a pair."""
    return _in_order(predicted[true < SHORT_TOKENS], predicted[true >= LONG_TOKENS])


def all_pairs_accuracy(predicted: Floats, true: Ints) -> float | None:
    """Of many answers, an even sample is paired."""
    step = len(true) // _MOST_PAIRED + 1
    predicted, true = predicted[::step], true[::step]
    shorter = true[:, None] < true
    if not (pairs := np.count_nonzero(shorter)):
        return None
    right = np.count_nonzero(shorter & (predicted[:, None] < predicted))
    return float(right + np.count_nonzero(shorter & (predicted[:, None] == predicted)) / 2) / int(pairs)


def score(predicted: Floats, true: Ints) -> Score:
    random = np.random.default_rng(0)
    short, long = predicted[true < SHORT_TOKENS], predicted[true >= LONG_TOKENS]
    errors = np.abs(np.log(predicted / true))

    def again(values: Floats) -> Floats:
        return random.choice(values, len(values))

    def interval(values: list[float]) -> tuple[float, float]:
        low, high = np.quantile(values, [0.025, 0.975]).tolist()
        return low, high

    accuracy, draws = _in_order(short, long), range(_RESAMPLES)
    return Score(
        rows=len(true),
        short=len(short),
        long=len(long),
        ranking_accuracy=accuracy,
        ranking_interval=None
        if accuracy is None
        else interval([_in_order(again(short), again(long)) or 0.0 for _ in draws]),
        all_pairs_accuracy=all_pairs_accuracy(predicted, true),
        log_error=float(errors.mean()),
        log_error_interval=interval([float(again(errors).mean()) for _ in draws]),
    )


def _in_order(short: Floats, long: Floats) -> float | None:
    if not (len(short) and len(long)):
        return None
    short = np.sort(short)
    below = np.searchsorted(short, long, "left") + np.searchsorted(short, long, "right")
    return float(below.mean()) / 2 / len(short)
