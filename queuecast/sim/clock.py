"""SimPy's event loop, with alarms at absolute times."""

from collections.abc import Callable
from heapq import heappush

from simpy import Environment, Event

Callback = Callable[[Event], None]


class Alarm(Event):
    """A timeout that can be called off, as the end of a leap often is. Interrupting a process costs far more."""

    _ok = True
    _value = None

    def __init__(self, clock: "Clock", callback: Callback) -> None:
        self.env = clock
        self.callbacks = [callback]

    def cancel(self) -> None:
        self.callbacks = []


class Clock(Environment):
    @property
    def pending(self) -> bool:
        return bool(self._queue)

    def call_at(self, time_s: float, rank: int, callback: Callback) -> Alarm:
        """Alarms at one time go off by rank, lowest first.

        SimPy's own `schedule` takes a delay, and adding that to the present rounds differently for each present.
        """
        alarm = Alarm(self, callback)
        heappush(self._queue, (time_s, rank, next(self._eid), alarm))  # type: ignore[misc]
        return alarm
