"""A policy of your own: queuecast compare --policy fcfs,examples/policies/smallest_first.py:SmallestFirst"""

from dataclasses import dataclass

from queuecast import Job


@dataclass(frozen=True)
class SmallestFirst:
    """Like SJF, but the prompt counts too: it takes compute to prefill, and KV memory for as long as it runs."""

    input_weight: float = 0.2

    def key(self, job: Job) -> float:
        return job.predicted_tokens + self.input_weight * job.input_tokens
