"""A policy's queue that cannot fail."""

from collections.abc import Callable
from math import inf
from typing import TypeVar

from queuecast.policies.job import Job
from queuecast.policies.ordering.queues import Queue
from queuecast.scenario.policies import first_come_first_served, make_queue
from queuecast.scenario.scenario import Scenario
from queuecast.sched.plugin.intake import log
from queuecast.sched.rules import FALLBACK_S

T = TypeVar("T")


class Order(Queue):
    """An exception would stop the engine. So after one, the same jobs wait in order of arrival for a while."""

    def __init__(self, scenario: Scenario, by_priority: bool) -> None:
        self._scenario = scenario
        self._by_priority = by_priority
        self._jobs: dict[Job, None] = {}
        self._queue = make_queue(scenario, by_priority)
        self._now_s = 0.0
        self._retry_s = inf

    def __len__(self) -> int:
        return len(self._jobs)

    def push(self, job: Job) -> None:
        self._now_s = job.arrival_s
        self._guarded(lambda: self._queue.push(job))
        self._jobs[job] = None

    def first(self, now_s: float) -> Job:
        self._now_s = now_s
        if now_s >= self._retry_s:
            self._retry_s = inf
            try:
                self._rebuild(self._scenario)
            except Exception:
                self._fall_back()
        return self._guarded(lambda: self._queue.first(now_s))

    def remove(self, job: Job, served: bool) -> None:
        self._guarded(lambda: self._queue.remove(job, served))
        del self._jobs[job]

    def settle(self, job: Job, output_tokens: int) -> None:
        self._guarded(lambda: self._queue.settle(job, output_tokens))

    def _guarded(self, act: Callable[[], T]) -> T:
        try:
            return act()
        except Exception:
            self._fall_back()
            return act()

    def _fall_back(self) -> None:
        log.exception("queuecast: the policy failed. First come, first served for %.0f s.", FALLBACK_S)
        self._retry_s = self._now_s + FALLBACK_S
        self._rebuild(first_come_first_served(self._scenario))

    def _rebuild(self, scenario: Scenario) -> None:
        self._queue = make_queue(scenario, self._by_priority)
        for job in self._jobs:
            self._queue.push(job)
