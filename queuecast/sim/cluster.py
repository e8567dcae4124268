"""The SimPy model: clients, a dispatcher and replicas."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, repeat
from math import inf

from simpy import Environment, Event

from queuecast.hardware.engine import Engine
from queuecast.hardware.timing import Timing
from queuecast.policies.job import Job
from queuecast.policies.ordering.fcfs import Fcfs
from queuecast.policies.protocols import Ordering, Predictor, Router
from queuecast.sched.dispatcher import Dispatcher
from queuecast.sim.clock import Alarm
from queuecast.sim.gaps import Gaps
from queuecast.sim.leap import TOLERANCE_S
from queuecast.sim.ledger import Ledger, duration_s
from queuecast.sim.replica import Replica
from queuecast.sim.segments import Paths
from queuecast.sim.sequence import Sequence
from queuecast.sim.timeline import Sampler, Timeline
from queuecast.traces.log import RequestLog
from queuecast.traces.trace import Trace

_ARRIVAL_RANK = -1


@dataclass(frozen=True, slots=True)
class Setup:
    """What to build. `ordering` makes the policy of one queue."""

    engine: Engine
    timing: Timing
    replicas: int
    ordering: Callable[[], Ordering]
    router: Router
    predictor: Predictor | None = None
    max_in_flight: int | None = None
    clients: int | None = None
    """A closed loop of so many, in place of the trace's arrival times."""
    leaps: bool = True


@dataclass(frozen=True, slots=True)
class Outcome:
    log: RequestLog
    gaps: Gaps
    timeline: Timeline
    preemptions: int
    choices: int
    """Requests that the policy put ahead of another that was waiting."""
    peak_kv_usage: float


def run_cluster(trace: Trace, setup: Setup) -> Outcome:
    """Serve every request of the trace, however long that takes."""
    return _Cluster(trace, setup).run()


class _Server:
    """Keeps an alarm set for a replica's next wake."""

    __slots__ = ("_alarm", "_finish", "_index", "replica")

    def __init__(
        self, index: int, replica: Replica, clock: Environment, finish: Callable[[Sequence, int, float], None]
    ) -> None:
        self.replica = replica
        self._index = index
        self._finish = finish
        self._alarm = Alarm(clock, index, self._wake)

    def add(self, seq: Sequence, now_s: float) -> None:
        replica = self.replica
        planned_s = replica.wake_s
        replica.add(seq, now_s)
        if replica.wake_s < planned_s:
            if planned_s < inf:
                self._alarm = self._alarm.replaced()
            self._alarm.set(replica.wake_s + TOLERANCE_S)

    def _wake(self, _: Event) -> None:
        replica = self.replica
        for seq in replica.end_leap():
            self._finish(seq, self._index, replica.wake_s)
        replica.begin_leap()
        if replica.wake_s < inf:
            self._alarm.set(replica.wake_s + TOLERANCE_S)


class _Cluster:
    def __init__(self, trace: Trace, setup: Setup) -> None:
        self._trace = trace
        self._clients = setup.clients
        self._clock = Environment()
        self._arrival = Alarm(self._clock, _ARRIVAL_RANK, self._arrive)
        self._gaps = Gaps()
        self._ledger = Ledger(trace, predicted=setup.predictor is not None)
        self._jobs = _jobs(trace)
        self._output_tokens: list[int] = trace.output_tokens.tolist()
        self._max_model_len = setup.engine.max_model_len
        caching = setup.engine.prefix_cache and trace.prefixes is not None
        self._paths = Paths(trace, setup.engine.block_size) if caching else None

        # The policy orders one queue only: a sidecar cannot reach into the engine, nor a plug-in out of it.
        in_engine = setup.max_in_flight is None
        self._dispatcher = Dispatcher(
            self._send,
            replicas=setup.replicas,
            ordering=Fcfs() if in_engine else setup.ordering(),
            router=setup.router,
            predictor=setup.predictor,
            max_in_flight=setup.max_in_flight,
        )
        self._in_engine = in_engine
        self._replicas = [
            Replica(
                setup.engine,
                setup.timing,
                setup.ordering() if in_engine else Fcfs(),
                self._gaps,
                leaps=setup.leaps,
            )
            for _ in range(setup.replicas)
        ]
        self._servers = [_Server(i, each, self._clock, self._finish) for i, each in enumerate(self._replicas)]
        self._most_tokens = setup.engine.most_tokens

    def run(self) -> Outcome:
        span_s = 0.0
        if self._clients:
            for _ in range(min(self._clients, len(self._trace))):
                self._next_from_client(0.0)
        else:
            assert self._trace.arrival_s is not None
            span_s = float(self._trace.arrival_s[-1])
            self._await_arrival()
        sampler = Sampler(self._clock, self._gauges, span_s)
        self._clock.run()

        replicas, log = self._replicas, self._ledger.log()
        return Outcome(
            log,
            self._gaps,
            sampler.timeline(max(duration_s(log), span_s)),
            preemptions=sum(each.preemptions for each in replicas),
            choices=sum(each.choices for each in replicas) if self._in_engine else self._dispatcher.choices,
            peak_kv_usage=max(1 - each.cache.least_free / each.cache.usable for each in replicas),
        )

    def _await_arrival(self) -> None:
        self._arriving = next(self._jobs, None)
        if self._arriving is not None:
            self._arrival.set(self._arriving.arrival_s)

    def _arrive(self, _: Event) -> None:
        assert self._arriving is not None
        self._submit(self._arriving)
        self._await_arrival()

    def _next_from_client(self, now_s: float) -> None:
        for job in self._jobs:  # A client that is refused goes straight on to the next request.
            job.arrival_s = now_s
            if self._submit(job):
                return

    def _submit(self, job: Job) -> bool:
        if job.input_tokens + self._output_tokens[job.id] > self._most_tokens:
            self._ledger.reject(job)
            return False
        self._dispatcher.submit(job, job.arrival_s)
        return True

    def _send(self, job: Job, replica: int, now_s: float) -> None:
        output_tokens = self._output_tokens[job.id]
        total = job.input_tokens + output_tokens
        eos = output_tokens != job.max_tokens and total < self._max_model_len
        seq = Sequence(job, job.input_tokens, total, eos, self._paths.of(job.id) if self._paths else ())
        self._servers[replica].add(seq, now_s)

    def _finish(self, seq: Sequence, replica: int, now_s: float) -> None:
        self._ledger.complete(seq, replica, now_s)
        self._dispatcher.finish(replica, now_s)
        if self._clients:
            self._next_from_client(now_s)

    def _gauges(self, now_s: float) -> tuple[int, int, float]:
        running, waiting, kv_usage = zip(*(each.gauges(now_s) for each in self._replicas), strict=True)
        return sum(running), sum(waiting) + len(self._dispatcher.queue), sum(kv_usage) / len(kv_usage)


def _jobs(trace: Trace) -> Iterator[Job]:
    return map(
        Job,
        count(),
        repeat(0.0) if trace.arrival_s is None else trace.arrival_s.tolist(),
        trace.input_tokens.tolist(),
        repeat(0) if trace.max_tokens is None else trace.max_tokens.tolist(),
        repeat(0) if trace.priority is None else trace.priority.tolist(),
        trace.tenant or repeat(""),
        trace.request_class or repeat(""),
        trace.model or repeat(""),
    )
