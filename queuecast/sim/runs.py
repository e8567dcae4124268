"""A scenario in, a result out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from queuecast.hardware.settings import EngineSettings
from queuecast.scenario.fleet import Fleet, build_fleet
from queuecast.scenario.policies import make_ordering, make_router
from queuecast.scenario.scenario import DEFAULT_RATE, Scenario
from queuecast.scenario.workload import Workloads
from queuecast.sim import notes
from queuecast.sim.cluster import Outcome, Setup, run_cluster
from queuecast.sim.predictors import make_predictor, predictor_name
from queuecast.sim.result import Result
from queuecast.sim.seeds import pool
from queuecast.sim.summary import summarise
from queuecast.sim.verdicts import FEW_CHOICES, queue_grows

Progress = Callable[[int, int], None]
"""Told how many runs are done, and how many there are."""


def run_scenarios(scenarios: list[Scenario], progress: Progress | None = None) -> list[Result]:
    """Every scenario's hardware and policies are checked before the first one runs."""
    fleets = [build_fleet(scenario) for scenario in scenarios]
    for scenario in scenarios:
        make_ordering(scenario)
        make_router(scenario)
    total, done = sum(scenario.seeds for scenario in scenarios), 0

    def tick() -> None:
        nonlocal done
        if progress is not None:
            progress(done, total)
        done += 1

    workloads = Workloads()
    return [_run_seeds(each, fleet, workloads, tick) for each, fleet in zip(scenarios, fleets, strict=True)]


def _run_seeds(scenario: Scenario, fleet: Fleet, workloads: Workloads, tick: Callable[[], None]) -> Result:
    summaries, grew, choices = [], 0, 0
    for seed in reversed(
        range(scenario.seed, scenario.seed + scenario.seeds)
    ):  # The first one's log is kept.
        tick()
        outcome, predictor = _run_seed(scenario, fleet, workloads, seed)
        summaries.append(summarise(outcome, scenario, fleet.cost_per_hour))
        grew += not scenario.clients and queue_grows(outcome.log)
        choices += outcome.choices

    summary, intervals = pool(summaries)
    grows = 2 * grew >= scenario.seeds
    formed = grows or choices > FEW_CHOICES * summary.completed * scenario.seeds
    return Result(
        summary=summary,
        intervals=intervals,
        settings=_settings(scenario, fleet, predictor, summary.requests),
        basis=fleet.deployment.basis,
        trust=fleet.deployment.trust,
        policy_orders="engine" if scenario.max_in_flight is None else "dispatcher",
        queue_grows=grows,
        queue_formed=formed,
        notes=(
            *notes.on_queue(scenario, grows=grows, formed=formed),
            *notes.on_rejections(summary, fleet),
            *fleet.warnings,
            *outcome.log.trace.notes,
            *notes.on_predictor(predictor, scenario),
            *notes.on_seeds(intervals),
            *notes.on_price(fleet),
        ),
        timeline=outcome.timeline,
        requests=outcome.log,
    )


def _run_seed(
    scenario: Scenario, fleet: Fleet, workloads: Workloads, seed: int
) -> tuple[Outcome, str | None]:
    trace = workloads.build(scenario, seed)
    predictor = predictor_name(scenario, trace)
    setup = Setup(
        engine=fleet.deployment.engine,
        timing=fleet.deployment.timing,
        replicas=fleet.replicas,
        ordering=partial(make_ordering, scenario),
        router=make_router(scenario),
        predictor=make_predictor(predictor, scenario, trace, seed) if predictor else None,
        max_in_flight=scenario.max_in_flight,
        clients=scenario.clients,
    )
    return run_cluster(trace, setup), predictor


def _settings(scenario: Scenario, fleet: Fleet, predictor: str | None, requests: int) -> dict[str, Any]:
    deployment, engine = fleet.deployment, fleet.deployment.engine
    settings: dict[str, Any] = msgspec.to_builtins(scenario)
    del settings["vllm_args"]  # It may hold a key, and what it sets is filled in below.
    for name in EngineSettings.__struct_fields__:
        settings[name] = getattr(engine, name, getattr(deployment, name, settings[name]))
    if scenario.trace is None and not scenario.clients:
        settings["rate"] = scenario.rate or DEFAULT_RATE
    return settings | {
        "model": scenario.model or deployment.model.name,
        "gpu": deployment.gpu_name,
        "replicas": fleet.replicas,
        "requests": requests,
        "predictor": predictor or scenario.predictor,
    }
