import random

import numpy as np
from pytest import approx

from queuecast.traces.prefix_tree import shared_stretches
from queuecast.traces.prefixes import pack_ids
from queuecast.traces.summary import Lengths, ideal_hit_tokens, summarise
from queuecast.traces.trace import Trace


def leading(a, b):
    return 1 + leading(a[1:], b[1:]) if a and a[:1] == b[:1] else 0


def test_shared_stretches_and_hits_equal_a_comparison_of_every_pair():
    rng = random.Random(0)
    for _ in range(500):
        size, block = rng.randint(1, 12), rng.choice([1, 4])
        lengths = [rng.randint(1, 5 * block) for _ in range(size)]
        ids = [rng.choices([0, 1, 2**63], [1, 6, 1], k=rng.randint(0, -(-n // block))) for n in lengths]
        trace = Trace("t", np.array(lengths), np.array(lengths), None, list(map(pack_ids, ids)), block)
        common = [
            [min(leading(a, b) * block, m, n) for b, n in zip(ids, lengths, strict=True)]
            for a, m in zip(ids, lengths, strict=True)
        ]
        paths = []
        for stretch in shared_stretches(trace):
            paths.append(set())
            while stretch:
                paths[-1].add(stretch)
                stretch = stretch.parent
        for i in range(size):
            for j in range(i):
                assert max((each.end_token for each in paths[i] & paths[j]), default=0) == common[i][j]
        assert ideal_hit_tokens(trace) == sum(max(common[i][:i], default=0) for i in range(size))


def test_figures_of_a_trace_worked_by_hand():
    arrival_s = np.array([*range(0, 100, 10), *range(100, 190)], float)  # Ten gaps of 10 s, then 89 of 1 s.
    info = summarise(Trace("t", np.arange(1, 101), np.full(100, 2), arrival_s))
    assert (info.requests, info.input_tokens, info.output_tokens, info.span_s) == (100, 5050, 200, 189)
    assert (info.rate_rps, info.peak_rate_rps, info.prefix_hit_ratio) == (99 / 189, 1, 0)
    assert info.burstiness == approx((1089 / 99 - (189 / 99) ** 2) ** 0.5 / (189 / 99))
    assert info.input_lengths == Lengths(50.5, 50, 90, 99, 100)


def test_one_request_has_no_rate():
    info = summarise(Trace("t", np.array([3]), np.array([2]), np.zeros(1)))
    assert (info.span_s, info.rate_rps, info.peak_rate_rps, info.burstiness) == (0, None, None, None)
