"""First come, first served."""

from dataclasses import dataclass

from queuecast.policies.job import Job


@dataclass(frozen=True, slots=True)
class Fcfs:
    """vLLM's own order: nobody starves, and a short request waits behind every long one that came before."""

    def key(self, job: Job) -> float:
        return job.arrival_s
