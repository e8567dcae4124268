"""What holds for any traffic on any cluster."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import queuecast
from queuecast.scenario.fleet import build_fleet
from queuecast.scenario.scenario import Scenario
from queuecast.sim import cluster
from queuecast.sim.replica import Replica
from queuecast.traces.log import OK, REJECTED
from tests.sim.factories import random_scenario

any_scenario = given(st.integers(0, 2**32))
many = settings(max_examples=100, deadline=None, database=None, derandomize=True)


class Watched(Replica):
    """Shows each step to a check, with the contexts that decode in it and the chunks that it computes."""

    def __init__(self, *args, check, **kwargs):
        super().__init__(*args, **kwargs)
        self.check = check

    def begin_leap(self):
        super().begin_leap()
        if self.leap.steps:
            chunks = {seq: (seq.computed - tokens, tokens) for seq, tokens in self.chunks}
            decoding = [seq for seq in self.running if seq.decoding and seq not in chunks]
            self.check(self, [self.decoders.step - 1 + seq.offset for seq in decoding], list(chunks.values()))


@many
@any_scenario
def test_each_request_ends_exactly_once(seed):
    trace, setup = random_scenario(seed)
    log = cluster.run_cluster(trace, setup()).log  # The ledger refuses a request that ends twice, or never.
    too_long = trace.input_tokens + trace.output_tokens > setup().engine.most_tokens
    assert log.status.tolist() == np.where(too_long, REJECTED, OK).tolist()
    done = ~too_long
    assert (log.queue_s[done] < log.ttft_s[done]).all()
    assert (log.ttft_s[done] <= log.e2e_s[done] + 1e-9).all()


@many
@any_scenario
def test_every_token_after_the_first_has_one_gap_and_the_gaps_add_up(seed):
    trace, setup = random_scenario(seed)
    outcome = cluster.run_cluster(trace, setup())
    log, (gaps_s, counts) = outcome.log, outcome.gaps.histogram()
    done = log.status == OK
    assert counts.sum() == (log.output_tokens[done] - 1).sum()
    assert (gaps_s * counts).sum() == approx((log.e2e_s - log.ttft_s)[done].sum(), abs=1e-6)


@many
@any_scenario
def test_no_step_exceeds_the_kv_cache_or_a_limit(seed):
    def check(replica, contexts, chunks):
        engine, cache = replica.engine, replica.cache
        assert len(replica.running) <= engine.max_seqs
        assert len(contexts) + sum(tokens for _, tokens in chunks) <= engine.max_batched_tokens
        # Count the pages afresh, from the sequences: each one's own, and every shared run once.
        held = sum((run.end - run.segment.start) for run in {r for seq in replica.running for r in seq.runs})
        for seq in replica.running:
            tokens = replica.decoders.step + seq.offset if seq.decoding else seq.computed
            held += cache.pages_for(tokens) - (seq.runs[-1].end if seq.runs else 0)
        assert held == cache.usable - cache.free <= engine.kv_blocks - 1

    trace, setup = random_scenario(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "Replica", partial(Watched, check=check))
        assert 0 <= cluster.run_cluster(trace, setup(leaps=False)).peak_kv_usage <= 1


@pytest.mark.parametrize(
    "hardware",
    [
        {"model": "meta-llama/Llama-3.1-8B", "gpu": "L4"},
        {"model": "meta-llama/Llama-3.1-70B", "gpu": "H100", "tp": 2, "weight_dtype": "fp8"},
        {"model": "openai/gpt-oss-120b", "gpu": "B200"},
        {"model": "deepseek-ai/DeepSeek-R1", "gpu": "H200", "tp": 8},
    ],
)
def test_no_step_beats_the_physical_floor(hardware, monkeypatch):
    deployment = build_fleet(Scenario(**hardware)).deployment
    steps = []

    def check(replica, contexts, chunks):
        steps.append(replica.leap.first_s)
        assert replica.leap.first_s == approx(
            deployment.step_s(contexts, chunks) if contexts or chunks else 0
        )
        assert replica.leap.first_s >= (deployment.floor_s(contexts, chunks) if contexts or chunks else 0)

    monkeypatch.setattr(cluster, "Replica", partial(Watched, check=check))
    queuecast.simulate(requests=200, rate=20, **hardware)
    assert len(steps) > 200
