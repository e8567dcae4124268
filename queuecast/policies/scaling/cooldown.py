"""Growing at once, and shrinking late."""

from collections import deque

from queuecast.policies.scaling.scaler import Scaler, Usage


class Cooldown:
    """The most that a policy has wanted within `cooldown_s`, between two bounds.

    A replica is slow to get back, so a lull should not cost one. Kubernetes calls this the stabilization window.
    """

    def __init__(self, scaler: Scaler, cooldown_s: float, least: int, most: int, at_first: int) -> None:
        self._scaler = scaler
        self._cooldown_s = cooldown_s
        self._least = least
        self._most = most
        self._peaks = deque([(0.0, at_first)])  # Each is later and lower than the one before.

    def wanted(self, usage: Usage, now_s: float) -> int:
        wanted, peaks = self._scaler.wanted(usage, now_s), self._peaks
        while peaks and peaks[-1][1] <= wanted:
            peaks.pop()
        while peaks and peaks[0][0] <= now_s - self._cooldown_s:
            peaks.popleft()
        peaks.append((now_s, wanted))
        return min(max(peaks[0][1], self._least), self._most)
