"""vLLM's waiting queue, in a policy's order."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import chain, count
from typing import Any

from queuecast.policies.job import Job
from queuecast.policies.ordering.queues import Queue
from queuecast.sched.plugin.intake import Intake

Request = Any


class Waiting:
    """Has the methods of vLLM's `RequestQueue`. None that a step calls goes through all who wait.

    A request takes one turn in the policy's queue. If it comes back, preempted or unable to start yet, it goes
    ahead of those of its priority, as in vLLM's own queues.
    """

    def __init__(self, order: Queue, intake: Intake, by_priority: bool, clock: Callable[[], float]) -> None:
        self._order = order
        self._intake = intake
        self._by_priority = by_priority
        self._clock = clock
        self._now_s = clock()
        self._jobs: dict[Request, Job] = {}  # Until they end.
        self._fresh: dict[Job, Request] = {}
        self._returned: list[tuple[int, int, Request]] = []  # A heap.
        self._returns = count()
        self._promised: deque[Request] = deque()
        self._barred: Collection[Request] = ()
        self._head: Request | None = None  # vLLM looks, and then must be given the one that it saw.

    def __len__(self) -> int:
        return len(self._promised) + len(self._returned) + len(self._fresh)

    def __bool__(self) -> bool:
        """Whether there is one to admit."""
        return len(self) > 0 and not (self._barred and self.peek_request() in self._barred)

    def __iter__(self) -> Iterator[Request]:
        """In no particular order: a policy only ever says who is next."""
        return chain(self._promised, (entry[2] for entry in self._returned), self._fresh.values())

    def add_request(self, request: Request) -> None:
        if request in self._jobs:
            self.prepend_request(request)
            return
        job = self.job(request)
        self._order.push(job)
        self._fresh[job] = request
        self._head = None

    def peek_request(self) -> Request:
        if self._head is None:
            self._head = self._promised[0] if self._promised else self._next()
        return self._head

    def pop_request(self) -> Request:
        request, self._head = self.peek_request(), None
        if self._promised:
            self._promised.popleft()
        elif self._fresh.pop(self._jobs[request], None) is None:
            heappop(self._returned)
        else:
            self._order.remove(self._jobs[request], True)
        return request

    def prepend_request(self, request: Request) -> None:
        job = self.job(request)
        priority, place = (job.priority, job.id) if self._by_priority else (0, -next(self._returns))
        heappush(self._returned, (priority, place, request))
        self._head = None

    def prepend_requests(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self.prepend_request(request)

    def remove_request(self, request: Request) -> None:
        self.remove_requests([request])

    def remove_requests(self, requests: Iterable[Request]) -> None:
        others = set()
        for request in requests:
            if (job := self._jobs.get(request)) and self._fresh.pop(job, None) is not None:
                self._order.remove(job, False)
            else:
                others.add(request)
        if others:
            self._promised = deque(each for each in self._promised if each not in others)
            self._returned = [entry for entry in self._returned if entry[2] not in others]
            heapify(self._returned)
        self._head = None

    def job(self, request: Request) -> Job:
        if request not in self._jobs:
            self._jobs[request] = self._intake.job(request, self._clock())
        return self._jobs[request]

    def begin_step(self) -> None:
        self._now_s, self._head = self._clock(), None

    def promise(self, first: Iterable[Request], barred: Collection[Request]) -> None:
        """In this step, popped requests go first, and admission stops at one that has just made way for them."""
        self._promised, self._barred, self._head = deque(first), barred, None

    def end_step(self) -> None:
        self.prepend_requests(self._promised)
        self.promise((), ())

    def end(self, request: Request) -> None:
        """Told of each request that has ended, in whatever way."""
        if job := self._jobs.pop(request, None):
            self._order.settle(job, request.num_output_tokens)
            self._intake.learn(job, request)

    def _next(self) -> Request:
        if self._fresh:
            job = self._order.first(self._now_s)
            if not self._returned or (self._by_priority and job.priority < self._returned[0][0]):
                return self._fresh[job]
        return self._returned[0][2]
