"""What a reader has to be told of the what-ifs that are on. Imported only if one is."""

from collections.abc import Iterator, Sequence

from queuecast.scenario.autoscaling import Autoscaling
from queuecast.scenario.faults import Faults
from queuecast.scenario.pool import Pool
from queuecast.scenario.scenario import Scenario
from queuecast.sim.summary import Summary

_FEW_LOSSES = 10


def on_what_ifs(scenario: Scenario, pools: Sequence[Pool], summary: Summary) -> Iterator[str]:
    if scenario.autoscaling is not None:
        yield from _on_autoscaling(scenario.autoscaling, pools)
    if scenario.faults is not None:
        yield from _on_faults(scenario.faults, summary, scenario.seeds)


def _on_autoscaling(scaling: Autoscaling, pools: Sequence[Pool]) -> Iterator[str]:
    yield (
        f"Autoscaling is a model. It assumes that a GPU is always to be had, serves {scaling.cold_start_s:g} s "
        "after it is asked for, and is paid by the second. Time your own start, and set autoscaling.cold_start_s."
    )
    if scaling.follows in ("load", "slo"):
        if scaling.timetable:
            yield f'autoscaling.timetable has no effect here: the policy is "{scaling.follows}".'
        if all(scaling.min_replicas == (scaling.max_replicas or pool.asked) for pool in pools):
            yield "The autoscaler has no room to act. Set autoscaling.max_replicas above min_replicas."


def _on_faults(faults: Faults, summary: Summary, seeds: int) -> Iterator[str]:
    losses = summary.faults
    assert losses is not None
    back = f"is replaced in {faults.replace_s:g} s" if faults.replace else "is not replaced"
    yield (
        f"Faults are a model. It assumes that a loss is noticed at once, that the replica {back}, and that a "
        "retried request starts again from its prompt. Random losses are independent; real ones come together."
    )
    if losses.failed:
        yield (
            f"{losses.failed:,} of {summary.requests:,} requests failed with their replica. They miss the SLO, "
            "and latencies leave them out."
        )
    lost = losses.deaths + losses.reclaims
    if faults.mean_life_s or faults.spot_life_s:
        if lost * seeds < _FEW_LOSSES:
            yield "So few replicas were lost that chance decides the figures. Raise --seeds or --requests."
    elif not faults.losses:
        yield "[faults] loses no replica. Give it losses, mean_life_s or spot_life_s."
    elif lost < len(faults.losses):
        yield "Some of faults.losses did not happen: the run had ended, or their replica was not up."
    priced = faults.spot_price is not None or faults.spot_discount is not None
    if faults.spot_life_s and not priced:
        yield "Spot replicas cost the full price here. Set faults.spot_price or faults.spot_discount."
    elif priced and not faults.spot_life_s:
        yield "Spot replicas have their price here, but no random reclaims. Set faults.spot_life_s."
