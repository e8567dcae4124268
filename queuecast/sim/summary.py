"""The figures of a run. docs/metrics.md defines each."""

import numpy as np
from msgspec import Struct

from queuecast.scenario.scenario import Scenario
from queuecast.sim.cluster import Outcome
from queuecast.sim.gaps import Gaps
from queuecast.sim.ledger import duration_s
from queuecast.traces.log import OK, REJECTED, RequestLog
from queuecast.traces.trace import Bools, Floats

_QUANTILES = (0.5, 0.9, 0.99)
_LONG_QUANTILE = 0.8


class Spread(Struct, frozen=True):
    """A distribution. All are None where it has no values."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None


class Group(Struct, frozen=True, kw_only=True):
    """The figures of some of the requests. Latencies are of the completed ones."""

    requests: int
    completed: int
    rejected: int
    slo_attainment: float | None
    ttft_ms: Spread
    tpot_ms: Spread
    e2e_s: Spread
    queue_s: Spread


class Summary(Group, frozen=True, kw_only=True):
    itl_ms: Spread
    long_tokens: int
    short: Group
    long: Group
    preemptions: int
    duration_s: float
    requests_per_s: float
    output_tokens_per_s: float
    goodput_rps: float
    prefix_hit_ratio: float
    peak_kv_usage: float
    cost_per_hour: float | None
    cost_per_million_tokens: float | None
    cost_per_million_output_tokens: float | None


def summarise(outcome: Outcome, scenario: Scenario, cost_per_hour: float | None) -> Summary:
    log = outcome.log
    requests = _Requests(log, scenario)
    done = requests.done
    seconds = duration_s(log)
    per_s = 1 / seconds if seconds else 0.0
    input_tokens, output_tokens = int(log.input_tokens[done].sum()), int(log.output_tokens[done].sum())
    cached_tokens = 0 if log.cached_tokens is None else int(log.cached_tokens.sum())
    long_tokens = scenario.long_tokens or _long_tokens(log)

    def cost_per_million(tokens: int) -> float | None:
        return cost_per_hour * seconds / 3600 / tokens * 1e6 if tokens and cost_per_hour is not None else None

    whole = requests.group(np.ones(len(done), bool))
    return Summary(
        **{name: getattr(whole, name) for name in Group.__struct_fields__},
        itl_ms=_gap_spread(outcome.gaps),
        long_tokens=long_tokens,
        short=requests.group(log.output_tokens <= long_tokens),
        long=requests.group(log.output_tokens > long_tokens),
        preemptions=outcome.preemptions,
        duration_s=seconds,
        requests_per_s=whole.completed * per_s,
        output_tokens_per_s=output_tokens * per_s,
        goodput_rps=int(requests.met.sum()) * per_s,
        prefix_hit_ratio=cached_tokens / input_tokens if input_tokens else 0.0,
        peak_kv_usage=outcome.peak_kv_usage,
        cost_per_hour=cost_per_hour,
        cost_per_million_tokens=cost_per_million(input_tokens + output_tokens),
        cost_per_million_output_tokens=cost_per_million(output_tokens),
    )


class _Requests:
    """A log, with what is derived per request."""

    def __init__(self, log: RequestLog, scenario: Scenario) -> None:
        self.log = log
        self.done: Bools = log.status == OK
        self.tpot_ms: Floats = 1e3 * (log.e2e_s - log.ttft_s) / np.maximum(log.output_tokens - 1, 1)
        self.met: Bools = (
            self.done
            & (1e3 * log.ttft_s <= (scenario.slo_ttft_ms or np.inf))
            & (self.tpot_ms <= (scenario.slo_tpot_ms or np.inf))
        )

    def group(self, among: Bools) -> Group:
        log, done, count = self.log, self.done & among, int(among.sum())
        return Group(
            requests=count,
            completed=int(done.sum()),
            rejected=int((among & (log.status == REJECTED)).sum()),
            slo_attainment=int((self.met & among).sum()) / count if count else None,
            ttft_ms=_spread(1e3 * log.ttft_s[done]),
            tpot_ms=_spread(self.tpot_ms[done & (log.output_tokens > 1)]),
            e2e_s=_spread(log.e2e_s[done]),
            queue_s=_spread(log.queue_s[done]),
        )


def _long_tokens(log: RequestLog) -> int:
    """The length that a fifth of the answers pass or, where that many share the greatest, the next below it."""
    lengths = np.sort(log.output_tokens)
    below_longest = int(np.searchsorted(lengths, lengths[-1])) - 1
    return int(lengths[max(0, min(int(_LONG_QUANTILE * (len(lengths) - 1)), below_longest))])


def _spread(values: Floats) -> Spread:
    if not len(values):
        return Spread()
    values = np.sort(values)  # np.quantile gives the same, but its first call imports numpy.ma.
    ranks = np.array(_QUANTILES) * (len(values) - 1)
    p50, p90, p99 = np.interp(ranks, np.arange(len(values)), values).tolist()
    return Spread(float(values.mean()), p50, p90, p99, float(values[-1]))


def _gap_spread(gaps: Gaps) -> Spread:
    gaps_s, counts = gaps.histogram()
    if not len(counts):
        return Spread()
    longest_ms = 1e3 * gaps.longest_s()
    gaps_ms, total = np.minimum(1e3 * gaps_s, longest_ms), counts.sum()
    p50, p90, p99 = gaps_ms[np.searchsorted(np.cumsum(counts), np.array(_QUANTILES) * total)].tolist()
    return Spread(float((gaps_ms * counts).sum() / total), p50, p90, p99, longest_ms)
