"""Shortest job first."""

from queuecast.policies.job import Job


class Sjf:
    """The shortest predicted answer goes first.

    That lowers the mean wait, at the cost of the long requests, which can starve while a queue stands.
    """

    def key(self, job: Job) -> float:
        return job.predicted_tokens
