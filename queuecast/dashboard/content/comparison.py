"""Runs side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from queuecast.dashboard import charts
from queuecast.dashboard.charts.over_time import fleet_chart
from queuecast.dashboard.charts.series import PINNED, Series, series_of
from queuecast.dashboard.content import markup
from queuecast.dashboard.content.markup import Block, Cell, Html
from queuecast.dashboard.content.verdict import against_pinned, in_common, verdict
from queuecast.files.figures import figure, percent
from queuecast.sim.result import Result, has_slo

MOST_DRAWN = 12
REQUESTS = "Single requests"
_MOST_COLUMNS = 10
_ORDERS = {
    "fcfs": "first come, first served",
    "sjf": "shortest answer first",
    "aging": "shortest first, but waiting counts",
    "deadline": "soonest due first",
    "priority": "by class",
    "fair": "a fair share for each tenant",
}
_ASSUMED = {
    "noisy": "How well lengths can be predicted is assumed.",
    "oracle": "Lengths are taken as known, which is only a bound.",
}
_BASES = ("datasheet", "transferred", "calibrated")


class Topic(NamedTuple):
    title: str
    explanation: str
    charts: Sequence[Callable[[Mapping[str, Result]], Block | None]]

    def figures(self, runs: Mapping[str, Result]) -> list[Block]:
        return [figure for draw in self.charts if (figure := draw(runs)) is not None]


class _Column(NamedTuple):
    title: str
    path: str
    write: Callable[[Any], str] = figure
    best: Callable[..., float] = min

    def value(self, result: Result) -> Any:
        value: Any = result.summary
        for name in self.path.split("."):
            value = getattr(value, name, None)
        return value


_ATTAINMENT = _Column("Within SLO\nof requests", "slo_attainment", percent, max)
_REJECTED = _Column("Rejected\nrequests", "rejected")
_COLUMNS = (
    _Column("First token\np50, ms", "ttft_ms.p50"),
    _Column("First token\np99, ms", "ttft_ms.p99"),
    _Column("Per token\nmean, ms", "tpot_ms.mean"),
    _Column("End to end\nmean, s", "e2e_s.mean"),
    _Column("End to end\np99, s", "e2e_s.p99"),
    _Column("Long answers\np99, s", "long.e2e_s.p99"),
    _Column("Output\ntokens/s", "output_tokens_per_s", best=max),
    _Column("Cost\n$ an hour", "cost_per_hour", lambda cost: "-" if cost is None else f"{cost:,.2f}"),
)
_WHAT_IFS = (
    _Column("Replicas\nmean held", "rental.mean_replicas"),
    _Column("Held\nGPU-hours", "rental.gpu_hours"),
    _Column("Started\nreplicas", "autoscaling.starts"),
    _Column("Died\nreplicas", "faults.deaths"),
    _Column("Reclaimed\nreplicas", "faults.reclaims"),
    _Column("Retried\nrequests", "faults.retried"),
    _Column("Failed\nrequests", "faults.failed"),
    _Column("From CPU\ntokens", "kv_tiers.cpu_tokens", best=max),
    _Column("From SSD\ntokens", "kv_tiers.ssd_tokens", best=max),
    _Column("Waits for KV\nin all, s", "kv_tiers.load_s"),
    _Column("Power\nmean, W", "power.mean_w"),
    _Column("Power\npeak, W", "power.peak_w"),
    _Column("Energy\nkWh", "power.energy_kwh"),
    _Column("Energy\nJ a token", "power.joules_per_token"),
    _Column("Drafted\ntokens", "speculation.drafted_tokens"),
    _Column("Accepted\ntokens", "speculation.accepted_tokens", best=max),
    _Column("Speculation\ntokens a step", "speculation.tokens_per_step", best=max),
)
"""Each is shown, in a table of their own, if a run has it."""


def lead(runs: Mapping[str, Result]) -> Iterator[Block]:
    """The answer, how far to trust it, and the figures. A pinned run is compared against, but not chosen."""
    series = series_of(runs)
    now = [each for each in series if not each.name.startswith(PINNED)]
    results = [each.result for each in now]
    weakest = min(results, key=lambda result: _BASES.index(result.basis))
    yield markup.answer(verdict(now), in_common(results))
    predictors = {result.settings["predictor"] for result in results if result.queue_formed}
    assumed = [words for name, words in _ASSUMED.items() if name in predictors]
    yield markup.trust(weakest.basis, " ".join([weakest.trust, *assumed]), _notes(now))
    yield from _tables(series)
    for each in series:
        if each.name.startswith(PINNED):
            yield markup.text(against_pinned(each, now))


def topics(runs: Mapping[str, Result]) -> list[Topic]:
    against = f"Against {next(iter(runs))}. Below the line is faster."
    return [
        Topic("Latency", "Higher and further left is better.", [charts.latency_chart]),
        Topic(
            "Who gains and who pays",
            against if len(runs) > 1 else "With one run: who waits.",
            [charts.gain_chart],
        ),
        Topic(
            "Over time",
            "Readings at even intervals; a brief peak can fall between two. A batch is one replica's.",
            [charts.load_chart, fleet_chart],
        ),
        Topic(
            REQUESTS,
            "A bar is pale until the first token, and solid while the answer streams.",
            [charts.request_chart],
        ),
    ]


def drawn(runs: Mapping[str, Result]) -> Iterator[Block]:
    """Every topic, for a report."""
    first = dict(list(runs.items())[:MOST_DRAWN])
    if len(first) < len(runs):
        yield markup.text(f"The charts show the first {MOST_DRAWN} runs.")
    for topic in topics(first):
        yield markup.heading(topic.title, topic.explanation)
        yield from topic.figures(first)


def _tables(series: Sequence[Series]) -> Iterator[Html]:
    results = [each.result for each in series]
    usual = [
        *[_ATTAINMENT] * any(map(has_slo, results)),
        *[_REJECTED] * any(result.summary.rejected for result in results),
        *_COLUMNS,
    ]
    what_ifs = [column for column in _WHAT_IFS if any(column.value(each) is not None for each in results)]
    names = [Cell(each.name, colour=each.colour, dash=each.dash) for each in series]
    yield _table([replace(name, gloss=_ORDERS.get(name.text, "")) for name in names], usual, results)
    for first in range(0, len(what_ifs), _MOST_COLUMNS):
        yield _table(names, what_ifs[first : first + _MOST_COLUMNS], results)


def _table(names: Sequence[Cell], columns: Sequence[_Column], results: Sequence[Result]) -> Html:
    cells = [_cells(column, results) for column in columns]
    return markup.table(["", *(column.title for column in columns)], zip(names, *cells, strict=True))


def _cells(column: _Column, results: Sequence[Result]) -> list[Cell]:
    """Those within 1% of the best are in bold, unless all are. With several seeds each has its 95% interval."""
    values = [column.value(result) for result in results]
    best = column.best((value for value in values if value is not None), default=0)
    near = [value is not None and abs(value - best) <= 0.01 * best for value in values]
    differ = sum(near) < sum(value is not None for value in values)
    cells = []
    for result, value, is_near in zip(results, values, near, strict=True):
        low, high = result.intervals.get(column.path, (0.0, 0.0))
        margin = f" ± {column.write(max(high - value, value - low))}" if high > low else ""
        cells.append(Cell(column.write(value) + margin, strong=is_near and differ))
    return cells


def _notes(series: Sequence[Series]) -> list[str]:
    names_by_note: dict[str, list[str]] = {}
    trusts = {each.result.trust for each in series}
    for each in series:
        for note in (*each.result.notes, *[each.result.trust] * (len(trusts) > 1)):
            names_by_note.setdefault(note, []).append(each.name)
    return [
        note if len(names) == len(series) else f"{'; '.join(names)}: {note}"
        for note, names in names_by_note.items()
    ]
