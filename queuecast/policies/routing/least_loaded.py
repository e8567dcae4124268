"""The replica with the fewest requests."""

from queuecast.policies.job import Job
from queuecast.policies.protocols import Loads


class LeastLoaded:
    """A replica that drew long requests is slow to return them, and so is sent fewer new ones."""

    def choose(self, job: Job, loads: Loads) -> int:
        return min(loads.open, key=loads.load.__getitem__)
