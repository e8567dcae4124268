"""What the proxy counts, for Prometheus. A label takes only names from the scenario, never a client's."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator
from itertools import accumulate
from math import log
from typing import TYPE_CHECKING

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from queuecast.policies.prediction.scores import all_pairs_accuracy, ranking_accuracy
from queuecast.sched.claims import OTHERS
from queuecast.sched.proxy.log import Row

if TYPE_CHECKING:
    from queuecast.sched.proxy.server import Proxy

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 60.0, 120.0, 300.0, 600.0)
_LOG_RATIOS = (0.1, 0.2, 0.4, 0.7, 1.0, 1.5, 2.0, 3.0)
_RECENT_ROWS = 1000


class _Histogram:
    """Cheaper than the library's own, which takes two locks and walks its buckets for each value."""

    def __init__(self, name: str, meaning: str, bounds: tuple[float, ...]) -> None:
        self._name, self._meaning, self._bounds = name, meaning, bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float | None) -> None:
        if value is not None:
            self._counts[bisect_left(self._bounds, value)] += 1
            self._sum += value

    def family(self) -> Metric:
        buckets = list(zip([*map(str, self._bounds), "+Inf"], accumulate(self._counts), strict=True))
        return HistogramMetricFamily(f"queuecast_{self._name}", self._meaning, buckets, self._sum)


class Metrics:
    def __init__(self, proxy: "Proxy") -> None:
        self.requests: Counter[tuple[str, str, str]] = Counter()
        """By status, tenant and class."""
        self.refusals: Counter[str] = Counter()
        self.retries = 0
        self.recent: deque[tuple[float | None, ...]] = deque(maxlen=_RECENT_ROWS)
        """For each of the latest answers: its queue, TTFT and end-to-end times, and the prediction's error."""
        self._lengths: deque[tuple[float, int]] = deque(maxlen=_RECENT_ROWS)
        """Predicted and true."""
        self._proxy = proxy
        self._tokens: Counter[tuple[str, str]] = Counter()
        self._histograms = (
            _Histogram("queue_seconds", "From arrival to dispatch.", _SECONDS),
            _Histogram("ttft_seconds", "From arrival to a stream's first token.", _SECONDS),
            _Histogram("e2e_seconds", "From arrival to the answer's end.", _SECONDS),
            _Histogram("prediction_error", "Absolute ln(predicted / true) output tokens.", _LOG_RATIOS),
        )
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count(self, row: Row) -> None:
        scenario = self._proxy.scheduler.scenario
        tenant, request_class = row.tenant or "", row.request_class or ""
        if tenant and tenant not in scenario.tenants and not scenario.proxy.keys:
            tenant = OTHERS
        if request_class and request_class not in scenario.classes:
            request_class = OTHERS
        self.requests[row.status, tenant, request_class] += 1
        if row.status == "ok" or row.output_tokens:
            self._tokens["input", tenant] += row.input_tokens
            self._tokens["output", tenant] += row.output_tokens
        if row.status == "ok":
            predicted, true = row.predicted_tokens, row.output_tokens
            figures = (
                row.queue_s,
                row.ttft_s,
                row.e2e_s,
                abs(log(predicted / true)) if predicted and true else None,
            )
            self.recent.append(figures)
            if predicted and true:
                self._lengths.append((predicted, true))
            for histogram, figure in zip(self._histograms, figures, strict=True):
                histogram.observe(figure)

    def rankings(self) -> dict[str, float]:
        """Of the latest answers, the share of pairs predicted in the right order, where there are pairs."""
        predicted, true = np.array(self._lengths).reshape(-1, 2).T
        shares = {"short_long": ranking_accuracy(predicted, true), "all": all_pairs_accuracy(predicted, true)}
        return {pairs: share for pairs, share in shares.items() if share is not None}

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        proxy, scheduler = self._proxy, self._proxy.scheduler
        refusals = {(reason,): count for reason, count in self.refusals.items()}
        for name, meaning, labels, counts in (
            ("requests", "Queued requests that have ended.", ("status", "tenant", "class"), self.requests),
            ("tokens", "Tokens served.", ("kind", "tenant"), self._tokens),
            ("refusals", "Errors that the proxy answered itself.", ("reason",), refusals),
            ("retries", "Requests sent again after a backend failed.", (), {(): self.retries}),
            ("fallbacks", "Failures of the predictor or the policy.", (), {(): scheduler.fallbacks}),
            (
                "log_lost_rows",
                "Rows that could not be written.",
                (),
                {(): proxy.log.lost_rows if proxy.log else 0},
            ),
        ):
            counter = CounterMetricFamily(f"queuecast_{name}", meaning, labels=labels)
            for values, count in counts.items():
                counter.add_metric(values, count)
            yield counter
        yield from (histogram.family() for histogram in self._histograms)
        yield from self._prediction_gauges()
        yield GaugeMetricFamily("queuecast_held", "Requests in the proxy's queue.", scheduler.held)
        yield GaugeMetricFamily("queuecast_buffered_bytes", "Bodies in memory.", proxy.buffered_bytes)
        yield GaugeMetricFamily("queuecast_connections", "Open connections of clients.", len(proxy.clients))
        in_flight = GaugeMetricFamily("queuecast_in_flight", "Requests at a backend.", labels=["backend"])
        up = GaugeMetricFamily("queuecast_backend_up", "Whether it is sent requests.", labels=["backend"])
        for backend in scheduler.backends:
            in_flight.add_metric([backend.address.url], scheduler.in_flight(backend))
            up.add_metric([backend.address.url], backend.up)
        yield from (in_flight, up)

    def _prediction_gauges(self) -> Iterator[Metric]:
        ranking = GaugeMetricFamily(
            "queuecast_prediction_ranking_accuracy",
            "Pairs of the latest answers that were predicted in the right order.",
            labels=["pairs"],
        )
        for pairs, share in self.rankings().items():
            ranking.add_metric([pairs], share)
        error = GaugeMetricFamily(
            "queuecast_prediction_recent_error", "Mean absolute ln(predicted / true) of the latest answers."
        )
        if errors := [abs(log(predicted / true)) for predicted, true in self._lengths]:
            error.add_metric([], sum(errors) / len(errors))
        yield from (ranking, error)
