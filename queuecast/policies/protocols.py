"""What each kind of policy has to offer."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from queuecast.policies.job import Job


@runtime_checkable
class Ordering(Protocol):
    """Decides which waiting request goes next."""

    def key(self, job: Job) -> float:
        """Asked once, when the job joins a queue. The lowest goes first; ties go in order of arrival."""


class Predictor(Protocol):
    """Estimates how long an answer will be."""

    def predict(self, job: Job) -> float:
        """Output tokens."""


@dataclass(slots=True)
class Loads:
    """What the dispatcher knows of its replicas, which go by their index."""

    in_flight: list[int]
    """Requests sent to each that have not come back."""
    open: list[int]
    """The replicas that may be sent another, in ascending order."""


class Router(Protocol):
    """Decides which replica gets a request."""

    def choose(self, job: Job, loads: Loads) -> int:
        """One of `loads.open`, which is never empty here."""
