import math

import numpy as np
import pytest
from pytest import approx

from queuecast.files.errors import InputError
from queuecast.traces.arrivals import resize, retime
from queuecast.traces.prefixes import pack_ids
from queuecast.traces.settings import Arrivals
from queuecast.traces.summary import ideal_hit_tokens
from queuecast.traces.trace import Trace

LENGTHS = Trace("lengths", np.arange(1, 200_001), np.ones(200_000, int))
THREE = Trace(
    "three",
    np.array([16, 32, 16]),
    np.array([1, 2, 3]),
    np.array([0.0, 1.0, 4.0]),
    prefixes=[pack_ids([1]), pack_ids([1, 2]), b""],
    block_tokens=16,
    session=["a", "a", ""],
)


@pytest.mark.parametrize(("pattern", "cv"), [("poisson", 1), ("gamma", 3), ("even", 0)])
def test_gaps_have_the_mean_and_spread_asked_for(pattern, cv):
    trace = retime(LENGTHS, Arrivals(pattern=pattern, rate=10, speedup=2, burstiness=3), seed=1)
    gaps_s = np.diff(trace.arrival_s)
    assert (trace.arrival_s[0], gaps_s.mean()) == (0, approx(1 / 20, rel=0.02))
    assert gaps_s.std() / gaps_s.mean() == approx(cv, rel=0.03, abs=1e-6)
    assert trace.input_tokens is LENGTHS.input_tokens


def test_the_busy_half_of_a_day_has_the_area_under_its_sine():
    trace = retime(LENGTHS, Arrivals(pattern="daily", rate=100, day_s=50, day_swing=0.8), seed=1)
    assert (trace.arrival_s % 50 < 25).mean() == approx(1 / 2 + 0.8 / math.pi, abs=0.005)
    assert trace.rate_rps == approx(100, rel=0.02)
    assert np.diff(trace.arrival_s).min() >= 0


@pytest.mark.parametrize(
    ("arrivals", "expected_s"),
    [
        (Arrivals(), [0, 1, 4]),
        (Arrivals(speedup=4), [0, 0.25, 1]),
        (Arrivals(rate=1), [0, 0.5, 2]),
        (Arrivals(pattern="even"), [0, 2, 4]),
    ],
)
def test_a_trace_s_own_times_and_rate_are_scaled(arrivals, expected_s):
    assert retime(THREE, arrivals, seed=0).arrival_s.tolist() == expected_s


@pytest.mark.parametrize("pattern", ["recorded", "poisson"])
def test_lengths_alone_need_a_rate(pattern):
    with pytest.raises(InputError, match="--rate"):
        retime(LENGTHS, Arrivals(pattern=pattern), seed=0)


@pytest.mark.parametrize("bad", [{"rate": 0}, {"rate": math.nan}, {"speedup": math.inf}, {"day_swing": 2}])
def test_impossible_arrivals_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Arrivals(**bad)


def test_a_repeat_follows_at_the_same_rate_and_hits_only_itself():
    trace = resize(THREE, 8)
    assert trace.arrival_s.tolist() == [0, 1, 4, 6, 7, 10, 12, 13]
    assert trace.session == ["a", "a", "", "a#2", "a#2", "", "a#3", "a#3"]
    assert ideal_hit_tokens(trace) == 3 * 16
    assert THREE.session == ["a", "a", ""]


def test_a_cut_is_said():
    trace = resize(THREE, 2)
    assert (trace.output_tokens.tolist(), len(trace.prefixes)) == ([1, 2], 2)
    assert "first 2 of the 3" in trace.notes[0]
