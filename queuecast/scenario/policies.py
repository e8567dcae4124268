"""The policies that a scenario names, as objects."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from queuecast.files.errors import InputError, unknown
from queuecast.policies.ordering.aging import Aging
from queuecast.policies.ordering.fcfs import Fcfs
from queuecast.policies.ordering.sjf import Sjf
from queuecast.policies.protocols import Ordering, Router
from queuecast.policies.routing.least_loaded import LeastLoaded
from queuecast.policies.routing.round_robin import RoundRobin
from queuecast.scenario.scenario import Scenario

ENTRY_POINTS = "queuecast.policies"

ORDERINGS: dict[str, Callable[[Scenario], Ordering]] = {
    "fcfs": lambda _: Fcfs(),
    "sjf": lambda _: Sjf(),
    "aging": lambda scenario: Aging(scenario.aging_tokens_per_s),
}
ROUTERS: dict[str, Callable[[Scenario], Router]] = {
    "round-robin": lambda _: RoundRobin(),
    "least-loaded": lambda _: LeastLoaded(),
}


def make_router(scenario: Scenario) -> Router:
    if scenario.router not in ROUTERS:
        raise unknown("router", scenario.router, ROUTERS)
    return ROUTERS[scenario.router](scenario)


def make_ordering(scenario: Scenario) -> Ordering:
    """A new one each time: a user's own may keep state."""
    name = scenario.policy
    if name in ORDERINGS:
        return ORDERINGS[name](scenario)
    factory = _import(name) if ":" in name else _entry_point(name)
    try:
        ordering = factory(**scenario.policy_options)
    except TypeError as error:
        raise InputError(f"Policy {name} cannot be built from [policy_options]: {error}.") from None
    if not isinstance(ordering, Ordering):
        raise InputError(f"Policy {name} has no method key(job), which gives a request's place in the queue.")
    return ordering


def needs_lengths(scenario: Scenario) -> bool:
    """Whether any policy of the scenario may read a predicted length."""
    return scenario.policy != "fcfs"


def _entry_point(name: str) -> Any:
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise unknown(
            "policy", name, [*ORDERINGS, *sorted(installed.names)], "Name your own as module:Class."
        )
    return _import(installed[name].value)


def _import(name: str) -> Any:
    """`package.module:Class`, found in the working folder too, or `path/file.py:Class`."""
    module, _, attribute = name.rpartition(":")
    sys.path.append(str(Path.cwd()))
    try:
        if module.endswith(".py"):
            from runpy import run_path

            names = run_path(module)
        else:
            names = vars(import_module(module))
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(f"Policy {name} cannot be loaded: {type(error).__name__}: {error}.") from error
    finally:
        sys.path.remove(str(Path.cwd()))
    if attribute not in names:
        raise unknown(f"name in {module}:", attribute, (key for key in names if not key.startswith("_")))
    return names[attribute]
