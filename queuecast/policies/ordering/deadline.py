"""Earliest deadline first."""

from queuecast.policies.job import Job


class Deadline:
    """The request whose first token is due soonest goes first, and one without an SLO goes last.

    In overload that is one which is already late, and so everyone ends up late: use it with shedding.
    """

    def key(self, job: Job) -> float:
        return job.deadline_s
