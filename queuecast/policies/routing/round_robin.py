"""Each replica in turn."""

from bisect import bisect_right
from dataclasses import dataclass

from queuecast.policies.job import Job
from queuecast.policies.protocols import Loads


@dataclass(slots=True)
class RoundRobin:
    """What a plain load balancer does. A replica at its limit loses its turn."""

    last: int = -1

    def choose(self, job: Job, loads: Loads) -> int:
        self.last = loads.open[bisect_right(loads.open, self.last) % len(loads.open)]
        return self.last
