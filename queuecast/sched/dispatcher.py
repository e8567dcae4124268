"""The dispatcher: holds requests back while the replicas are full, and says which goes where."""

from bisect import insort
from collections.abc import Callable

from queuecast.policies.job import Job
from queuecast.policies.protocols import Loads, Ordering, Predictor, Router
from queuecast.sched.queue import Queue

Send = Callable[[Job, int, float], None]
"""Told a job, its replica and the time."""


class Dispatcher:
    """Reads no clock and does no I/O: its driver reports what happened and when, and is told what to send."""

    def __init__(
        self,
        send: Send,
        *,
        replicas: int,
        ordering: Ordering,
        router: Router,
        predictor: Predictor | None = None,
        max_in_flight: int | None = None,
    ) -> None:
        self.loads = Loads([0] * replicas, list(range(replicas)))
        self.queue: Queue[Job] = Queue(ordering)
        self.choices = 0
        """How often the ordering had more than one job to pick from."""
        self._send = send
        self._router = router
        self._predictor = predictor
        self._max_in_flight = max_in_flight

    def submit(self, job: Job, now_s: float) -> None:
        """A request has arrived."""
        if self._predictor is not None:
            predicted = self._predictor.predict(job)
            job.predicted_tokens = min(predicted, job.max_tokens or predicted)
        if self.loads.open:
            self._dispatch(job, now_s)
        else:
            self.queue.push(job, job)

    def finish(self, replica: int, now_s: float) -> None:
        """A request has come back from a replica."""
        loads = self.loads
        loads.in_flight[replica] -= 1
        if loads.in_flight[replica] + 1 == self._max_in_flight:
            insort(loads.open, replica)
            if self.queue:
                self.choices += len(self.queue) > 1
                self._dispatch(self.queue.pop(), now_s)

    def _dispatch(self, job: Job, now_s: float) -> None:
        loads = self.loads
        replica = self._router.choose(job, loads)
        loads.in_flight[replica] += 1
        if loads.in_flight[replica] == self._max_in_flight:
            loads.open.remove(replica)
        self._send(job, replica, now_s)
