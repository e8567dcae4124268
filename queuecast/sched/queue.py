"""A queue in a policy's order. The dispatcher has one, and so has each simulated engine."""

from heapq import heappop, heappush
from typing import Generic, TypeVar

from queuecast.policies.job import Job
from queuecast.policies.protocols import Ordering

T = TypeVar("T")


class Queue(Generic[T]):
    """Items ordered by their jobs: by vLLM's priority if asked, then by the policy's key, then by arrival."""

    __slots__ = ("_by_priority", "_heap", "_key")

    def __init__(self, ordering: Ordering, *, by_priority: bool = False) -> None:
        self._key = ordering.key
        self._by_priority = by_priority
        self._heap: list[tuple[int, float, int, T]] = []

    def __len__(self) -> int:
        return len(self._heap)

    def push(self, job: Job, item: T) -> None:
        heappush(self._heap, (job.priority if self._by_priority else 0, self._key(job), job.id, item))

    def peek(self) -> T:
        return self._heap[0][3]

    def pop(self) -> T:
        return heappop(self._heap)[3]
