"""One simulation, as a search asks for it, and what the search learns from it."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct, structs

from queuecast.files.cache import stamp
from queuecast.hardware.profile import Errors
from queuecast.plan.traffic import Traffic
from queuecast.scenario.pools import build_pools
from queuecast.scenario.scenario import Scenario
from queuecast.scenario.workload import Workloads
from queuecast.sim.notes import on_prices
from queuecast.sim.run import run_scenario
from queuecast.sim.summary import Spread
from queuecast.traces.log import OK, RequestLog
from queuecast.traces.trace import Trace, whole_microseconds

_QUANTILES = np.linspace(0, 1, 1001)


@dataclass(frozen=True, slots=True)
class Trial:
    scenario: Scenario
    traffic: Traffic
    """In place of the scenario's own."""
    speedup: float = 1.0
    quantiles: bool = False


class Verdict(Struct, frozen=True, kw_only=True):
    attainment: float
    served: float
    """The share of the requests that were not rejected."""
    queue_grows: bool
    ttft_ms: Spread
    tpot_ms: Spread
    e2e_s: Spread
    late_rate_rps: float
    """Of the last two thirds of the arrivals. In a closed loop, that is the throughput once it has settled."""
    peak_kv_usage: float
    ttft_quantiles_ms: tuple[float, ...]
    """By thousandths, where the trial asked for them."""
    tpot_quantiles_ms: tuple[float, ...]
    basis: str
    trust: str
    errors: Errors | None
    notes: tuple[str, ...]
    """None is of prices, which may have changed since the verdict was cached."""

    def holds(self, attainment: float) -> bool:
        return self.attainment >= attainment and not self.queue_grows


class _Replay(Workloads):
    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def build(self, scenario: Scenario, seed: int) -> Trace:
        trace, speedup = self._trial.traffic.traces[seed - scenario.seed], self._trial.speedup
        assert trace.arrival_s is not None
        return (
            trace if speedup == 1 else replace(trace, arrival_s=whole_microseconds(trace.arrival_s / speedup))
        )


def run_trial(trial: Trial) -> Verdict:
    """Through the very code that `simulate` runs, so that the two cannot differ."""
    scenario = structs.replace(trial.scenario, seeds=len(trial.traffic.traces))
    pools = build_pools(scenario)
    result = run_scenario(scenario, pools, _Replay(trial), (), lambda: None)
    summary, log = result.summary, result.requests
    late_s = np.sort(log.arrival_s)[len(log) // 3 :]
    ttft_ms, tpot_ms = _quantiles_ms(log) if trial.quantiles and summary.completed else ((), ())
    return Verdict(
        attainment=summary.slo_attainment or 0.0,
        served=summary.completed / summary.requests,
        queue_grows=result.queue_grows,
        ttft_ms=summary.ttft_ms,
        tpot_ms=summary.tpot_ms,
        e2e_s=summary.e2e_s,
        late_rate_rps=(len(late_s) - 1) / max(float(late_s[-1] - late_s[0]), 1e-9),
        peak_kv_usage=summary.peak_kv_usage,
        ttft_quantiles_ms=ttft_ms,
        tpot_quantiles_ms=tpot_ms,
        basis=result.basis,
        trust=result.trust,
        errors=result.errors,
        notes=tuple(note for note in result.notes if note not in set(on_prices(pools))),
    )


def _quantiles_ms(log: RequestLog) -> tuple[tuple[float, ...], ...]:
    done = log.status == OK
    tpot_s = (log.e2e_s - log.ttft_s) / np.maximum(log.output_tokens - 1, 1)
    return tuple(
        tuple(np.quantile(1e3 * each[done], _QUANTILES, method="higher").tolist())
        for each in (log.ttft_s, tpot_s)
    )


def trial_key(trial: Trial) -> object:
    """All that a verdict depends on. A file that the scenario names counts by its size and its time."""
    scenario = trial.scenario
    files = [scenario.predictor_weights, scenario.profile, scenario.model]
    files += [name for entry in scenario.fleet for name in (entry.profile, entry.model)]
    stamps = [stamp(name) for name in files]
    unpriced = structs.replace(scenario, prices={}, price=None)
    return "trial", unpriced, trial.traffic.digest, trial.speedup, trial.quantiles, stamps
