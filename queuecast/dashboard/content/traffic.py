"""A workload."""

from collections.abc import Iterator

from queuecast.dashboard import charts
from queuecast.dashboard.charts.style import time_unit
from queuecast.dashboard.content import markup
from queuecast.dashboard.content.markup import Block
from queuecast.files.figures import figure, percent
from queuecast.traces.summary import Workload


def lead(workload: Workload, about: str) -> Iterator[Block]:
    info = workload.info
    unit, unit_s = time_unit(info.span_s or 0)
    pace = f" at {figure(info.rate_rps)} a second" if info.rate_rps else ""
    yield markup.answer(
        f"{info.requests:,} request{'s' * (info.requests != 1)}{pace}, typically with "
        f"{info.input_lengths.p50:,} tokens in and {info.output_lengths.p50:,} out.",
        about,
    )
    if info.notes:
        yield markup.remarks(info.notes)
    facts = {
        f"Span, {unit}": figure(info.span_s and info.span_s / unit_s),
        "Busiest minute, requests/s": figure(info.peak_rate_rps),
        "Burstiness (Poisson is 1)": figure(info.burstiness),
        "Prompt p99, tokens": figure(info.input_lengths.p99),
        "Answer p99, tokens": figure(info.output_lengths.p99),
        "Prefix reuse": percent(info.prefix_hit_ratio),
    }
    yield markup.tiles((label, value) for label, value in facts.items() if value != figure(None))


def details(workload: Workload) -> Iterator[Block]:
    info = workload.info
    if info.rate_rps:
        yield markup.heading("Arrivals", "Queues form in the bursts.")
        yield charts.arrival_chart(workload)
    yield markup.heading("Lengths", "The wider the answers spread, the more a policy can gain.")
    yield charts.length_chart(workload)
    if info.prefix_hit_ratio:
        yield markup.heading(
            "Prefix reuse", "With a cache that never evicts: the most that a fleet could reach."
        )
        yield charts.prefix_chart(workload)
    else:
        yield markup.heading("Prefix reuse", "None: no two prompts are known to begin alike.")
