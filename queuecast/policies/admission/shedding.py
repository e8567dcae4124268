"""Giving up on a request that can no longer meet its SLO."""

from queuecast.policies.job import Job

_STEP = 0.1


class Shedding:
    """Serving a request late helps nobody, and makes the next one late too.

    It learns how long a first token takes after dispatch, for prompts of like size, and leaves a request that
    much time plus twice the usual deviation.
    """

    def __init__(self) -> None:
        self._ttft_s: dict[int, tuple[float, float]] = {}

    def last_chance_s(self, job: Job) -> float:
        mean_s, deviation_s = self._ttft_s.get(job.input_tokens.bit_length(), (0.0, 0.0))
        return job.deadline_s - mean_s - 2 * deviation_s

    def observe(self, job: Job, ttft_s: float) -> None:
        size = job.input_tokens.bit_length()
        mean_s, deviation_s = self._ttft_s.get(size, (ttft_s, 0.0))
        error_s = ttft_s - mean_s
        self._ttft_s[size] = mean_s + _STEP * error_s, deviation_s + _STEP * (abs(error_s) - deviation_s)
