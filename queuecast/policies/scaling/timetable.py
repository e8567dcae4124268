"""So many replicas from such a time on."""

from bisect import bisect_right
from collections.abc import Sequence

from queuecast.policies.scaling.scaler import Usage


class Timetable:
    """It knows what is coming, so it starts replicas `lead_s` early, and keeps them through a shorter dip."""

    def __init__(self, steps: Sequence[tuple[float, int]], lead_s: float) -> None:
        """Each step is a time and the replicas that serve from then on. The first is at 0."""
        self._times_s = [time_s for time_s, _ in steps]
        self._early_s = [time_s - lead_s for time_s in self._times_s]
        self._replicas = [replicas for _, replicas in steps]

    @property
    def changes_s(self) -> set[float]:
        """When its answer may change."""
        return {time_s for time_s in self._times_s + self._early_s if time_s > 0}

    def wanted(self, usage: Usage, now_s: float) -> int:
        return max(
            self._replicas[bisect_right(self._times_s, now_s) - 1 : bisect_right(self._early_s, now_s)]
        )
