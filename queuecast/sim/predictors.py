"""The predictor of a run. Only a simulator can build `oracle` and `noisy`, which start from the true length."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from queuecast.files.errors import InputError, unknown
from queuecast.policies.job import Job
from queuecast.policies.prediction.history import History
from queuecast.policies.protocols import Predictor
from queuecast.scenario.policies import needs_lengths
from queuecast.scenario.scenario import Scenario
from queuecast.traces.randomness import stream
from queuecast.traces.trace import Trace

PREDICTORS = ("oracle", "noisy", "logged", "history")
_USUAL_ERROR = 0.7


@dataclass(frozen=True, slots=True)
class Foreseen:
    """Estimates drawn up before the run, so that a request has the same one under every policy."""

    tokens: list[float]

    def predict(self, job: Job) -> float:
        return self.tokens[job.id]

    def observe(self, job: Job, output_tokens: int) -> None:
        """There is nothing to learn."""


def predictor_name(scenario: Scenario, trace: Trace) -> str | None:
    """None where nothing would read a prediction."""
    has_logged = trace.predicted_tokens is not None and not np.isnan(trace.predicted_tokens).all()
    name = scenario.predictor or ("logged" if has_logged and scenario.predictor_error is None else "noisy")
    if name not in PREDICTORS:
        raise unknown("predictor", name, PREDICTORS)
    if name == "logged" and not has_logged:
        raise InputError(f'predictor is "logged", but {trace.name} has no predicted_tokens. Try noisy.')
    return name if needs_lengths(scenario) else None


def noisy_error(scenario: Scenario) -> float:
    return _USUAL_ERROR if scenario.predictor_error is None else scenario.predictor_error


def make_predictor(name: str, scenario: Scenario, trace: Trace, seed: int) -> Predictor:
    if name == "history":
        return History()
    tokens = trace.output_tokens.astype(np.float64)
    if name == "noisy":
        tokens *= stream(seed, "predictor").lognormal(0.0, noisy_error(scenario), len(trace))
    elif name == "logged" and trace.predicted_tokens is not None:
        logged = trace.predicted_tokens
        tokens = np.where(np.isnan(logged), np.nanmedian(logged), logged)
    return Foreseen(tokens.tolist())


def on_predictor(name: str | None, scenario: Scenario, trace: Trace) -> Iterator[str]:
    if name == "oracle":
        yield "The oracle predictor knows each answer's length. That is a bound, which no live system reaches."
    elif name == "noisy":
        yield (
            f"The noisy predictor is an assumption: true lengths with an error of {noisy_error(scenario):g} in "
            "their logarithm. Set yours with --predictor-error."
        )
    elif name == "logged" and np.mean(trace.predicted_tokens == trace.output_tokens) > 0.9:
        yield "The trace's predicted lengths are the true ones. That is a bound, which no live system reaches."
    elif name == "logged":
        yield "Predicted lengths are the trace's own; a request without one is given their median."
