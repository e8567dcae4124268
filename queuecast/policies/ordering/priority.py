"""Strict priority."""

from collections.abc import Callable

from queuecast.policies.job import Job
from queuecast.policies.ordering.queues import Queue


class ByPriority(Queue):
    """The lowest priority number goes first, however long the others wait. Each has a queue of its own."""

    def __init__(self, within: Callable[[], Queue]) -> None:
        self._within = within
        self._tiers: dict[int, Queue] = {}
        self._waiting: dict[int, int] = {}

    def __len__(self) -> int:
        return sum(self._waiting.values())

    def push(self, job: Job) -> None:
        if job.priority not in self._tiers:
            self._tiers[job.priority] = self._within()
        self._tiers[job.priority].push(job)
        self._waiting[job.priority] = self._waiting.get(job.priority, 0) + 1

    def first(self, now_s: float) -> Job:
        return self._tiers[min(self._waiting)].first(now_s)

    def remove(self, job: Job, served: bool) -> None:
        self._tiers[job.priority].remove(job, served)
        self._waiting[job.priority] -= 1
        if not self._waiting[job.priority]:
            del self._waiting[job.priority]

    def settle(self, job: Job, output_tokens: int) -> None:
        if job.priority in self._tiers:
            self._tiers[job.priority].settle(job, output_tokens)
