"""By prefix while there is room, by load once queues form."""

from queuecast.policies.job import Job
from queuecast.policies.protocols import Loads
from queuecast.policies.routing.prefix import ByPrefix

_SATURATED_AFFINITY = 0.1
"""Of the usual affinity: a hit still breaks a near tie."""
_CALM = 0.25
"""Of the mark of saturation."""


class Adaptive:
    """With spare capacity, a busy replica costs little and a hit saves a prefill. Near saturation the wait for
    the replica with the hit can outweigh it.

    Saturation begins when `saturated_waiting` requests wait per replica, and ends only when far fewer do, so that
    the router does not flap at the mark.
    """

    def __init__(self, affinity: float, saturated_waiting: float) -> None:
        self.saturated = False
        self._affinity = affinity
        self._mark = saturated_waiting
        self._by_prefix = ByPrefix(affinity)

    def choose(self, job: Job, loads: Loads) -> int:
        waiting = (loads.held + sum(map(loads.waiting.__getitem__, loads.replicas))) / len(loads.replicas)
        self.saturated = waiting > _CALM * self._mark if self.saturated else waiting >= self._mark
        self._by_prefix.affinity = self._affinity * (_SATURATED_AFFINITY if self.saturated else 1)
        return self._by_prefix.choose(job, loads)
