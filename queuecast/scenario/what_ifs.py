"""The tables that switch on a part of the simulator which no measurement backs."""

from collections.abc import Iterator

from queuecast.scenario.scenario import Scenario

WHAT_IFS = ("autoscaling", "faults")
"""Each is a field of Scenario that is None when it is off."""


def switched_on(scenario: Scenario) -> list[str]:
    return [name for name in WHAT_IFS if getattr(scenario, name) is not None]


def changes_fleet(scenario: Scenario) -> bool:
    """Whether replicas may come and go during a run."""
    return scenario.autoscaling is not None or scenario.faults is not None


def unenforceable(scenario: Scenario) -> Iterator[str]:
    """A sentence for each what-if that asks for what a sidecar cannot do.

    `[faults]` only describes the world, as `gpu` does, so the proxy can ignore it.
    """
    if scenario.autoscaling is not None and scenario.autoscaling.follows != "fixed":
        yield (
            "The scenario has [autoscaling], but a sidecar cannot start or stop replicas. "
            'Leave that to your orchestrator, and remove the table or set its policy to "fixed".'
        )
