"""A bound on waiting, for any order."""

from math import inf

from queuecast.policies.job import Job
from queuecast.policies.ordering.queues import ByArrival, Queue


class Bounded(Queue):
    """Once a request has waited `max_wait_s`, none that came after it starts before it.

    No order can promise more: it may still wait for room, and for others that are overdue.
    """

    def __init__(self, order: Queue, max_wait_s: float) -> None:
        self._order = order
        self._by_arrival = ByArrival()
        self._max_wait_s = max_wait_s

    def __len__(self) -> int:
        return len(self._by_arrival)

    def push(self, job: Job) -> None:
        self._order.push(job)
        self._by_arrival.push(job)

    def first(self, now_s: float) -> Job:
        oldest = self._by_arrival.first(now_s)
        due_s = oldest.arrival_s + self._max_wait_s
        self.changes_at_s = inf if due_s <= now_s else due_s
        return oldest if due_s <= now_s else self._order.first(now_s)

    def remove(self, job: Job, served: bool) -> None:
        self._order.remove(job, served)
        self._by_arrival.remove(job, served)

    def settle(self, job: Job, output_tokens: int) -> None:
        self._order.settle(job, output_tokens)
