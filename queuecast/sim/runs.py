"""Running several scenarios."""

from collections.abc import Callable

from queuecast.scenario.checks import idle_settings
from queuecast.scenario.policies import make_queue, make_router
from queuecast.scenario.pools import build_pools
from queuecast.scenario.scenario import Scenario
from queuecast.scenario.workload import Workloads
from queuecast.sim.result import Result
from queuecast.sim.run import run_scenario

Progress = Callable[[int, int], None]
"""Told how many runs are done, and how many there are."""


def run_scenarios(scenarios: list[Scenario], progress: Progress | None = None) -> list[Result]:
    """Every scenario's hardware and policies are checked before the first one runs."""
    fleets = [build_pools(scenario) for scenario in scenarios]
    for scenario in scenarios:
        make_router(scenario)
        make_queue(scenario)
    total, done = sum(scenario.seeds for scenario in scenarios), 0

    def tick() -> None:
        nonlocal done
        if progress is not None:
            progress(done, total)
        done += 1

    workloads, idle = Workloads(), tuple(idle_settings(scenarios))
    return [
        run_scenario(each, pools, workloads, idle, tick)
        for each, pools in zip(scenarios, fleets, strict=True)
    ]
