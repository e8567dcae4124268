"""The predictor of a run. Only a simulator can build `oracle` and `noisy`, which start from the true length."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from queuecast.files.errors import InputError, unknown
from queuecast.policies.job import Job
from queuecast.policies.protocols import Predictor
from queuecast.scenario.policies import needs_lengths
from queuecast.scenario.predictors import live_predictor
from queuecast.scenario.scenario import Scenario
from queuecast.traces.randomness import stream
from queuecast.traces.trace import Floats, Trace

PREDICTORS = ("oracle", "noisy", "logged", "history", "learned")
_LEARNED_NOISE = 1.6
"""Blurred by so much, true lengths rank as `learned` does. benchmarks/predictor_accuracy.py measures it."""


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
    name = scenario.predictor or _usual(scenario, trace, has_logged)
    if name not in PREDICTORS:
        raise unknown("predictor", name, PREDICTORS)
    if name == "logged" and not has_logged:
        raise InputError(f'predictor is "logged", but {trace.name} has no predicted_tokens. Try noisy.')
    return name if needs_lengths(scenario) else None


def _usual(scenario: Scenario, trace: Trace, has_logged: bool) -> str:
    if scenario.predictor_error is not None:
        return "noisy"
    if scenario.predictor_weights:
        return "learned"
    return "logged" if has_logged else "learned" if any(trace.prompt or ()) else "noisy"


def _like_learned(tokens: Floats, noise: Floats) -> Floats:
    """A regression knows how little it knows, and stays near the mean. So the blurred lengths are drawn in."""
    logs = np.log(tokens)
    trust = logs.var() / (logs.var() + _LEARNED_NOISE**2)
    estimates: Floats = np.exp(logs.mean() + trust * (logs + _LEARNED_NOISE * noise - logs.mean()))
    return estimates


def make_predictor(name: str, scenario: Scenario, trace: Trace, seed: int) -> Predictor:
    if name in ("history", "learned"):
        return live_predictor(replace(scenario, predictor=name))
    tokens = trace.output_tokens.astype(np.float64)
    if name == "noisy" and scenario.predictor_error is None:
        tokens = _like_learned(tokens, stream(seed, "predictor").standard_normal(len(trace)))
    elif name == "noisy" and scenario.predictor_error:
        tokens *= stream(seed, "predictor").lognormal(0.0, scenario.predictor_error, len(trace))
    elif name == "logged" and trace.predicted_tokens is not None:
        logged = trace.predicted_tokens
        tokens = np.where(np.isnan(logged), np.nanmedian(logged), logged)
    return Foreseen(tokens.tolist())


def on_predictor(name: str | None, scenario: Scenario, trace: Trace) -> Iterator[str]:
    if name == "oracle":
        yield "The oracle predictor knows each answer's length. That is a bound, which no live system reaches."
    elif name == "learned" and any(trace.prompt or ()):
        yield "Lengths are predicted from the prompts, by a predictor that learns from each answer as it ends."
    elif name == "learned":
        yield "The trace has no prompts, so the learned predictor has only tenant, class, model and sizes to go by."
    elif name == "noisy" and scenario.predictor_error is None:
        yield (
            "The noisy predictor is an assumption: true lengths, blurred until they rank as the learned predictor "
            "did on public prompts new to it. Give a trace with prompts, or set --predictor-error."
        )
    elif name == "noisy":
        yield (
            "The noisy predictor is an assumption: true lengths with an error of "
            f"{scenario.predictor_error:g} in their logarithm."
        )
    elif name == "logged" and np.mean(trace.predicted_tokens == trace.output_tokens) > 0.9:
        yield "The trace's predicted lengths are the true ones. That is a bound, which no live system reaches."
    elif name == "logged":
        yield "Predicted lengths are the trace's own; a request without one is given their median."
