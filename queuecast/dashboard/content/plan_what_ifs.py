"""A plan's schedule, and the plan under faults."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from queuecast.dashboard.charts.plan_what_ifs import MARKETS, schedule_chart, spares_chart
from queuecast.dashboard.content import markup
from queuecast.dashboard.content.markup import Block, Cell
from queuecast.files.figures import attained, figure

if TYPE_CHECKING:
    from queuecast.plan.result import Plan, Schedule, UnderFaults, Way

_COST, _ATTAINMENT = "Cost\n$ an hour", "Within SLO\nof requests"


def over_time(plan: "Plan") -> Iterator[Block]:
    if (schedule := plan.schedule) is None:
        return
    ways = {"Timetable": schedule.timetable, "Fixed fleet": schedule.fixed, "Autoscaler": schedule.autoscaler}
    best = _cheapest([schedule.fixed, *ways.values()])
    yield markup.heading("Following the traffic")
    yield markup.text(schedule.answer)
    yield markup.table(
        ["", "Fleet\nreplicas × GPU", _COST, _ATTAINMENT, "Held\nGPU-hours", "Starting\nGPU-hours", "Starts"],
        (
            _row(way, best, [label, way.name], [way.gpu_hours, way.starting_gpu_hours, way.starts])
            for label, way in ways.items()
        ),
        labels=2,
    )
    yield schedule_chart(plan)
    yield markup.folded("The timetable", _timetable(schedule))
    yield markup.trust("model", schedule.trust)


def under_faults(plan: "Plan") -> Iterator[Block]:
    if (resilience := plan.resilience) is None:
        return
    best = _cheapest([option for option in resilience.options if option.available])
    yield markup.heading("What spares and spot GPUs buy", "In the chart, +1 is one spare in each pool.")
    yield markup.text(resilience.answer)
    yield markup.table(
        [
            "",
            "Fleet\nreplicas × GPU",
            _COST,
            _ATTAINMENT,
            "95% interval",
            "Lost\nreplicas",
            "Failed\nrequests",
        ],
        (
            _row(
                each,
                best,
                [f"{MARKETS[each.spot]}, {each.spares or 'no'} spare{'s' * (each.spares != 1)}", _name(each)],
                [" to ".join(map(attained, each.interval)), each.replicas_lost, each.requests_failed],
            )
            for each in resilience.options
        ),
        labels=2,
    )
    yield spares_chart(plan)
    yield markup.trust("model", resilience.trust, resilience.notes)


def _timetable(schedule: "Schedule") -> markup.Html:
    pools = (f"{pool.gpu}{f' (tp {pool.tp})' * (pool.tp > 1)}\nreplicas" for pool in schedule.fleet)
    return markup.table(
        ["From\nh:mm:ss", "Load\nrequests/s", *pools, _COST, _ATTAINMENT],
        (
            [
                f"{period.at_s // 3600:.0f}:{period.at_s % 3600 // 60:02.0f}:{period.at_s % 60 // 1:02.0f}",
                *map(figure, (period.rate_rps, *period.replicas)),
                f"{period.cost_per_hour:,.2f}",
                attained(period.slo_attainment),
            ]
            for period in schedule.periods
        ),
    )


def _name(option: "UnderFaults") -> str:
    return option.name + ", more than is available" * (not option.available)


def _cheapest(options: "Sequence[Way | UnderFaults]") -> object:
    return min(
        (each for each in options if each.meets_slo), key=lambda each: each.cost_per_hour, default=None
    )


def _row(option: "Way | UnderFaults", best: object, names: list[str], more: list[float | str]) -> list[Cell]:
    figures = (each if isinstance(each, str) else figure(each) for each in more)
    texts = *names, f"{option.cost_per_hour:,.2f}", attained(option.slo_attainment), *figures
    return [Cell(text, strong=option is best) for text in texts]
