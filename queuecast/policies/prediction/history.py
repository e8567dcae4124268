"""Answer length from the answers that like requests got."""

from collections.abc import Hashable
from math import log2

from queuecast.policies.job import Job

_FIRST_GUESS = 256.0
_MEMORY = 50
"""About how many answers a mean remembers, so that it follows drift."""
_PRIOR_WEIGHT = 2
_BINS_PER_DOUBLING = 4
_MOST_GROUPS = 100_000


class History:
    """Keeps a mean for all requests, for each model, tenant and class, and within that for each input size.

    An estimate starts from the widest mean and moves toward each narrower one as far as that has evidence.
    """

    def __init__(self) -> None:
        self._means: dict[Hashable, tuple[int, float]] = {}

    def predict(self, job: Job) -> float:
        estimate = _FIRST_GUESS
        for group in _groups(job):
            count, mean = self._means.get(group, (0, 0.0))
            estimate += (mean - estimate) * count / (count + _PRIOR_WEIGHT)
        return estimate

    def observe(self, job: Job, output_tokens: int) -> None:
        for group in _groups(job):
            count, mean = self._means.pop(group, (0, 0.0))  # Put back last: the stalest group comes first.
            count = min(count + 1, _MEMORY)
            self._means[group] = count, mean + (output_tokens - mean) / count
        while len(self._means) > _MOST_GROUPS:
            del self._means[next(iter(self._means))]


def _groups(job: Job) -> tuple[Hashable, ...]:
    who = job.model, job.tenant, job.request_class
    return None, who, (who, int(_BINS_PER_DOUBLING * log2(job.input_tokens + 1)))
