"""Results as a person reads them."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from queuecast.cli.output import figure, percent, print_notes, print_table, print_text
from queuecast.scenario.scenario import Scenario
from queuecast.sim.result import Result
from queuecast.sim.summary import Spread

Row = tuple[str, str, Callable[[Any], str]]
"""A label, the figure's path in the summary, and how to write it."""

_SPARKS = " ▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 48


def print_result(result: Result) -> None:
    summary = result.summary
    _print_heading([result])
    latencies = {
        "Time to first token, ms": "ttft_ms",
        "Time per token, ms": "tpot_ms",
        "Gap between tokens, ms": "itl_ms",
        "Queue time, s": "queue_s",
        "End to end, s": "e2e_s",
    }
    if summary.long.requests:
        for group, label in _groups(summary.long_tokens):
            latencies[f"{label}: first token, ms"] = f"{group}.ttft_ms"
            latencies[f"{label}: end to end, s"] = f"{group}.e2e_s"
    statistics = Spread.__struct_fields__
    print_table(
        ["", *statistics],
        (
            [label, *(_cell(result, f"{path}.{statistic}", figure) for statistic in statistics)]
            for label, path in latencies.items()
        ),
    )
    print_table(["", ""], ([label, _cell(result, path, write)] for label, path, write in _totals([result])))
    timeline = result.timeline
    print_table(
        ["", f"over {figure(timeline.time_s[-1])} s", "most"],
        [
            ["Waiting", _spark(timeline.waiting), figure(max(timeline.waiting))],
            ["Running", _spark(timeline.running), figure(max(timeline.running))],
            ["KV cache in use", _spark(timeline.kv_usage), percent(max(timeline.kv_usage))],
        ],
    )
    print_notes([*result.notes, _basis(result)])


def print_comparison(scenarios: Sequence[Scenario], results: Sequence[Result]) -> None:
    names = _names(scenarios)
    _print_heading(results)
    rows: list[Row] = [
        ("Time to first token, p50 ms", "ttft_ms.p50", figure),
        ("  p99 ms", "ttft_ms.p99", figure),
        ("Time per token, mean ms", "tpot_ms.mean", figure),
        ("Gap between tokens, p99 ms", "itl_ms.p99", figure),
        ("Queue time, mean s", "queue_s.mean", figure),
        ("End to end, mean s", "e2e_s.mean", figure),
        ("  p50 s", "e2e_s.p50", figure),
        ("  p99 s", "e2e_s.p99", figure),
    ]
    if any(result.summary.long.requests for result in results):
        cuts = {result.summary.long_tokens for result in results}
        for group, label in _groups(cuts.pop() if len(cuts) == 1 else None):
            rows += [
                (f"{label}: p50 s", f"{group}.e2e_s.p50", figure),
                ("  p99 s", f"{group}.e2e_s.p99", figure),
            ]
    print_table(
        ["", *(name.replace(", ", "\n") for name in names)],
        (
            [label, *(_cell(each, path, write) for each in results)]
            for label, path, write in rows + _totals(results)
        ),
    )
    for sentence in _against_the_first(names, results):
        print_text(sentence)
    print()
    runs_by_note: dict[str, list[str]] = {}
    for name, result in zip(names, results, strict=True):
        for note in (*result.notes, _basis(result)):
            runs_by_note.setdefault(note, []).append(name)
    print_notes(
        note if len(runs) == len(results) else f"{'; '.join(runs)}: {note}"
        for note, runs in runs_by_note.items()
    )


def _print_heading(results: Sequence[Result]) -> None:
    """Says what all the runs have in common."""
    for phrases in zip(*map(_describe, results), strict=True):
        common = [alike[0] for alike in zip(*phrases, strict=True) if len(set(alike)) == 1 and alike[0]]
        if common:
            print_text(", ".join(common))
    print()


def _describe(result: Result) -> list[list[str]]:
    settings = result.settings
    pace = settings["arrivals"] or ("poisson" if settings["rate"] else "recorded")
    limit = settings["max_in_flight"]
    return [
        [
            f"{settings['requests']:,} requests",
            f"from {Path(settings['trace']).name}" if settings["trace"] else "synthetic",
            f"{settings['clients']:,} clients in a closed loop"
            if settings["clients"]
            else f"{pace} arrivals",
            f"{settings['rate']:g} a second" if settings["rate"] else "",
            f"sped up {settings['speedup']:g} times" if settings["speedup"] != 1 else "",
            f"means of {settings['seeds']} seeds" if settings["seeds"] > 1 else "",
        ],
        [
            settings["model"],
            settings["weight_dtype"],
            f"{settings['replicas']:,} {'replica' if settings['replicas'] == 1 else 'replicas'}",
            f"{settings['tp']} × {settings['gpu']} each",
            f"KV cache of {settings['kv_tokens']:,} tokens",
        ],
        [
            f"Policy {settings['policy']}",
            f"ordering the dispatcher's queue as a sidecar would ({limit:,} in flight per replica)"
            if limit
            else "ordering the engine's own queue as a vLLM plug-in would",
            f"{settings['router']} routing" if settings["replicas"] > 1 else "",
        ],
    ]


def _groups(long_tokens: int | None) -> list[tuple[str, str]]:
    if long_tokens is None:
        return [("short", "Short answers"), ("long", "Long answers")]
    return [("short", f"Short, to {long_tokens:,} tokens"), ("long", f"Long, over {long_tokens:,} tokens")]


def _totals(results: Sequence[Result]) -> list[Row]:
    def any_has(path: str) -> bool:
        return any(attrgetter(path)(result.summary) for result in results)

    has_slo = any(result.settings["slo_ttft_ms"] or result.settings["slo_tpot_ms"] for result in results)
    rows: list[tuple[bool, Row]] = [
        (True, ("Completed", "completed", figure)),
        (any_has("rejected"), ("Rejected", "rejected", figure)),
        (has_slo, ("Within the SLO", "slo_attainment", percent)),
        (has_slo, ("Goodput, requests/s", "goodput_rps", figure)),
        (True, ("Output tokens/s", "output_tokens_per_s", figure)),
        (True, ("Preemptions", "preemptions", figure)),
        (True, ("Peak KV use", "peak_kv_usage", percent)),
        (any_has("prefix_hit_ratio"), ("Prefix hits", "prefix_hit_ratio", percent)),
        (any_has("cost_per_hour"), ("$ an hour", "cost_per_hour", lambda dollars: f"{dollars or 0:,.2f}")),
        (any_has("cost_per_hour"), ("$ per million tokens", "cost_per_million_tokens", figure)),
    ]
    return [row for shown, row in rows if shown]


def _cell(result: Result, path: str, write: Callable[[Any], str]) -> str:
    low, high = result.intervals.get(path, (0.0, 0.0))
    text = write(attrgetter(path)(result.summary))
    return f"{text} ± {write((high - low) / 2)}" if high > low else text


def _names(scenarios: Sequence[Scenario]) -> list[str]:
    """Each run by the settings in which the runs differ."""
    swept = [
        name for name in Scenario.__struct_fields__ if len({str(getattr(s, name)) for s in scenarios}) > 1
    ]

    def part(scenario: Scenario, name: str) -> str:
        value = getattr(scenario, name)
        if name == "vllm_args":
            return f"vllm_args #{list(dict.fromkeys(s.vllm_args for s in scenarios)).index(value) + 1}"
        if isinstance(value, str):
            return Path(value).name if name in ("trace", "model") else value
        return f"{name} {value:g}" if isinstance(value, float) else f"{name} {str(value).lower()}"

    return [", ".join(part(scenario, name) for name in swept or ["policy"]) for scenario in scenarios]


def _against_the_first(names: Sequence[str], results: Sequence[Result]) -> Iterator[str]:
    measures = {
        "median end-to-end time": "e2e_s.p50",
        "mean": "e2e_s.mean",
        "p99 of long answers": "long.e2e_s.p99",
    }
    for name, result in zip(names[1:], results[1:], strict=True):
        changes = [
            f"{label} {round(100 * (value / base - 1)):+,}%"
            for label, path in measures.items()
            if (base := attrgetter(path)(results[0].summary)) and (value := attrgetter(path)(result.summary))
        ]
        if changes:
            yield f"{name} against {names[0]}: {', '.join(changes)}."


def _basis(result: Result) -> str:
    return f"Basis: {result.basis}. {result.trust}"


def _spark(values: Sequence[float]) -> str:
    """The greatest reading in each stretch of time, against the greatest of all."""
    top, count = max(values) or 1, len(values)
    cells = min(_SPARK_WIDTH, count)
    peaks = (max(values[i * count // cells : (i + 1) * count // cells]) for i in range(cells))
    return "".join(_SPARKS[-int(-peak / top * (len(_SPARKS) - 1) // 1)] for peak in peaks).replace(" ", ".")
