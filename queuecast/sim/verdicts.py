"""What a run's figures would not say by themselves: that they depend on its length, or not on the policy."""

import numpy as np

from queuecast.traces.log import OK, RequestLog

FEW_CHOICES = 0.01
"""With a choice for a smaller share of the requests than this, no ordering can move more than the far tail."""
_READINGS = 60


def queue_grows(log: RequestLog) -> bool:
    """Whether the backlog climbs through the run and, at the last arrival, is more than chance would leave.

    A server loaded exactly to its capacity ends with about √n of n requests waiting, so twice that is the mark.
    The backlog is weighed in tokens, because SJF keeps its count low by leaving the long requests in it.
    """
    done = log.status == OK
    arrival_s = log.arrival_s[done]
    if len(arrival_s) < 2 or arrival_s[-1] == arrival_s[0]:
        return False
    start_s = arrival_s + log.queue_s[done]
    tokens = (log.input_tokens + log.output_tokens)[done]
    times_s = np.linspace(arrival_s[0], arrival_s[-1], _READINGS + 1)[1:]

    def tokens_by(event_s: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(np.searchsorted(times_s, event_s), tokens, _READINGS + 1))[:-1]

    backlog = tokens_by(arrival_s) - tokens_by(start_s)
    early, middle, late = backlog.reshape(3, -1).mean(axis=1)
    return bool(
        early <= middle < late
        and backlog[-1] > max(2 * tokens.sum() / np.sqrt(len(tokens)), backlog.max() / 2)
        and backlog[-_READINGS // 6 :].min() > 0
    )
