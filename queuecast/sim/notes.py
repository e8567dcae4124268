"""What a reader of a result has to be told, in sentences."""

from collections.abc import Iterator

from queuecast.scenario.fleet import Fleet
from queuecast.scenario.scenario import Scenario
from queuecast.sim.seeds import Intervals
from queuecast.sim.summary import Summary


def on_queue(scenario: Scenario, *, grows: bool, formed: bool) -> Iterator[str]:
    if grows:
        yield (
            "Overloaded: the queue grows without bound, so the waits would be longer still in a longer run. "
            "Add replicas or lower the rate."
        )
    elif not formed:
        where = "behind --max-in-flight" if scenario.max_in_flight else "in the engine"
        yield f"No queue formed {where}, or next to none, so the order of requests could not matter."


def on_rejections(summary: Summary, fleet: Fleet) -> Iterator[str]:
    if summary.rejected:
        engine = fleet.deployment.engine
        limit = "context" if engine.most_tokens == engine.max_model_len else "KV cache"
        yield (
            f"{summary.rejected:,} of {summary.requests:,} requests were rejected: input and output together "
            f"exceed the {engine.most_tokens:,} tokens that the {limit} holds. Latencies leave them out."
        )


def on_predictor(name: str | None, scenario: Scenario) -> Iterator[str]:
    if name == "oracle":
        yield "The oracle predictor knows each answer's length. That is a bound, which no live system reaches."
    elif name == "noisy":
        yield (
            f"The noisy predictor is an assumption: true lengths with an error of {scenario.predictor_error:g} in "
            "their logarithm. Set yours with --predictor-error."
        )
    elif name == "logged":
        yield "Predicted lengths are the trace's own; a request without one is given their median."


def on_price(fleet: Fleet) -> Iterator[str]:
    if fleet.price is None:
        yield f"No price is known for {fleet.deployment.gpu_name}. Give one with --price."
    elif fleet.price.date or fleet.price.source:
        origin = "; ".join(str(part) for part in (fleet.price.source, fleet.price.date) if part)
        yield f"Price of {fleet.deployment.gpu_name}: {origin}."


def on_seeds(intervals: Intervals) -> Iterator[str]:
    if intervals and all(low == high for low, high in intervals.values()):
        yield "Nothing in this run is random, so every seed gave the same figures. --rate draws new arrivals."
    elif intervals:
        yield "Intervals (95%) cover chance between seeds, not the error of the timings."
