"""`simulate` and `compare`, as Python calls them."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

from queuecast.files.errors import InputError
from queuecast.scenario.load import Source, load_scenario
from queuecast.scenario.scenario import Scenario
from queuecast.sim.result import Result
from queuecast.sim.runs import run_scenarios

MAX_RUNS = 10_000
USUAL_POLICIES = ("fcfs", "sjf", "aging")


def simulate(scenario: Source = None, /, **settings: object) -> Result:
    """Simulate a scenario file, or the built-in one. Keywords are named as its fields, and override them."""
    return run_scenarios([load_scenario(scenario, settings)])[0]


def compare(scenario: Source = None, /, **settings: object) -> list[Result]:
    """As `simulate`, once for each value of a keyword that is given a list.

    Several lists give every combination, the last list changing fastest. With no list and no policy, it
    compares fcfs, sjf and aging.
    """
    return run_scenarios(sweep(scenario, settings))


def sweep(source: Source, settings: Mapping[str, Any]) -> list[Scenario]:
    axes = {name: list(value) for name, value in settings.items() if _is_axis(name, value)}
    if not axes and "policy" not in settings:
        axes["policy"] = list(USUAL_POLICIES)
    for name, values in axes.items():
        if not values:
            raise InputError(f"{name} is an empty list; expected a value or more.")
    if (runs := prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"The sweep has {runs:,} combinations; the limit is {MAX_RUNS:,}.")
    return [
        load_scenario(source, {**settings, **dict(zip(axes, values, strict=True))})
        for values in product(*axes.values())
    ]


def _is_axis(name: str, value: Any) -> bool:
    if name == "fleet":  # One fleet is a list of pools already.
        return isinstance(value, list | tuple) and any(isinstance(each, list | tuple) for each in value)
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
