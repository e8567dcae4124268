"""Shortest job first, without starvation."""

from dataclasses import dataclass

from queuecast.policies.job import Job


@dataclass(frozen=True, slots=True)
class Aging:
    """Each second that a request has waited counts as `tokens_per_s` off its predicted length.

    Everyone in the queue earns that discount equally fast, so it is the same to charge later arrivals for
    being late, and the key never has to be worked out again.
    """

    tokens_per_s: float

    def key(self, job: Job) -> float:
        return job.predicted_tokens + self.tokens_per_s * job.arrival_s
