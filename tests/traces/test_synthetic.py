import math

import numpy as np
import pytest
from pytest import approx

from queuecast.files.documents import convert
from queuecast.files.errors import InputError
from queuecast.traces.settings import Arrivals, Exponential, Histogram, Lognormal, Synthetic, Uniform
from queuecast.traces.summary import ideal_hit_tokens
from queuecast.traces.synthetic import generate

STEADY = Arrivals(pattern="poisson", rate=10)


@pytest.mark.parametrize(
    ("shape", "mean", "median"),
    [
        (300, 300, 300),
        (Uniform(min=1, max=3), 2, 2),
        (Exponential(mean=500), 500, 500 * math.log(2)),
        (Exponential(mean=500, max=500), 500 * (1 - 1 / math.e), 500 * math.log(2)),
        (Lognormal(mean=500, cv=2), 500, 500 / math.sqrt(5)),
        (Histogram(edges=(0, 100, 1000), weights=(3, 1)), 0.75 * 50.5 + 0.25 * 550.5, 67),
    ],
)
def test_lengths_have_their_distribution_s_mean_and_median(shape, mean, median):
    tokens = generate(Synthetic(output_tokens=shape), 200_000, STEADY, seed=0).output_tokens
    assert (tokens.mean(), np.median(tokens)) == approx((mean, median), rel=0.02)
    assert tokens.min() >= 1


@pytest.mark.parametrize("turns", [1, 3])
def test_the_seed_decides_lengths_and_the_rate_does_not(turns):
    fast = Arrivals(pattern="gamma", rate=99)
    a, b, c = (
        sorted(generate(Synthetic(turns=turns), 500, arrivals, seed).input_tokens)
        for arrivals, seed in [(STEADY, 1), (fast, 1), (STEADY, 2)]
    )
    assert a == b != c


def test_all_but_the_first_of_a_group_hit_its_prefix():
    spec = Synthetic(input_tokens=50, prefix_tokens=1000, prefix_groups=4, prefix_share=0.3)
    trace = generate(spec, 10_000, STEADY, seed=0)
    sharing = int((trace.input_tokens == 1050).sum())
    assert (sharing, int((trace.input_tokens == 50).sum())) == (approx(3000, rel=0.05), 10_000 - sharing)
    assert ideal_hit_tokens(trace) == (sharing - 4) * 1000


@pytest.mark.parametrize("prefix", [0, 70])
def test_a_turn_holds_the_history_and_hits_the_prompt_before_it(prefix):
    spec = Synthetic(input_tokens=3000, output_tokens=20, turns=3, think_time_s=0.25, prefix_tokens=prefix)
    trace = generate(spec, 6, Arrivals(pattern="even", rate=3), seed=0)
    assert trace.arrival_s.tolist() == [0, 0.25, 0.5, 1, 1.25, 1.5]
    assert (trace.input_tokens - prefix).tolist() == [3000, 6020, 9040] * 2
    assert trace.session == ["0", "0", "0", "1", "1", "1"]
    assert ideal_hit_tokens(trace) == 2 * (3000 + 6020) + 5 * prefix


def test_long_sessions_have_the_rate_from_start_to_end():
    spec = Synthetic(turns=Uniform(min=1, max=9), think_time_s=Exponential(mean=300))
    trace = generate(spec, 20_000, STEADY, seed=0)
    counts, _ = np.histogram(trace.arrival_s, bins=5)
    assert (counts / (trace.span_s / 5)).tolist() == approx([10] * 5, rel=0.08)
    assert (trace.arrival_s[0], np.diff(trace.arrival_s).min() >= 0) == (0, True)
    latest = {}
    for session, tokens in zip(trace.session, trace.input_tokens, strict=True):
        assert tokens > latest.get(session, 0)
        latest[session] = tokens


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"input_tokens": 0}, "input_tokens is 0"),
        ({"turns": {"mean": 3}}, "turns.distribution is missing"),
        ({"turns": {"distribution": "lognormal", "mean": 9, "max": 5}}, "turns: mean is 9"),
        ({"turns": {"distribution": "log-normal"}}, "Did you mean lognormal"),
        ({"turns": {"distribution": "uniform", "min": 5, "max": 2}}, "max is 2"),
        ({"turns": {"distribution": "histogram", "edges": [1, 2], "weights": [1, 1]}}, "need 3 edges"),
        ({"think_time_s": math.inf}, "think_time_s is inf"),
        ({"prefix_groups": 4}, "need prefix_tokens"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        convert(table, Synthetic, "")
