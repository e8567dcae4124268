import random
import struct
from dataclasses import dataclass

import numpy as np

from queuecast.hardware.engine import Engine
from queuecast.policies.ordering.aging import Aging
from queuecast.policies.ordering.fcfs import Fcfs
from queuecast.policies.ordering.sjf import Sjf
from queuecast.policies.routing.least_loaded import LeastLoaded
from queuecast.policies.routing.round_robin import RoundRobin
from queuecast.sim.cluster import Setup
from queuecast.sim.predictors import Foreseen
from queuecast.traces.trace import Trace


@dataclass(frozen=True)
class PlainTiming:
    """Step times that can be worked out by hand."""

    step_s: float = 0.01
    token_s: float = 0.0
    context_s: float = 0.0
    window_s: float = 0.0
    front_s: float = 0.0
    front_token_s: float = 0.0

    def batch_s(self, decodes, chunks, chunk_tokens):
        return self.step_s + self.token_s * (decodes + chunk_tokens)

    def chunk_s(self, computed, tokens):
        return self.context_s * computed


def make_engine(**changes):
    usual = {"max_batched_tokens": 2048, "max_seqs": 64, "max_model_len": 8192, "block_size": 16}
    return Engine(**usual | {"kv_blocks": 10_000, "async_scheduling": False} | changes)


def make_trace(*rows, **columns):
    """Each row is (arrival_s, input_tokens, output_tokens)."""
    arrival_s, inputs, outputs = zip(*rows, strict=True)
    return Trace("test", np.array(inputs), np.array(outputs), np.array(arrival_s, float), **columns)


def make_setup(**changes):
    usual = {"engine": make_engine(), "timing": PlainTiming(), "replicas": 1, "ordering": Fcfs}
    return Setup(**usual | {"router": LeastLoaded()} | changes)


def pack(*ids):
    return struct.pack(f"{len(ids)}q", *ids)


def random_scenario(seed):
    """A small trace and a maker of its cluster. Many are short of KV, share prefixes or have a window."""
    rng = random.Random(seed)
    block, id_tokens = rng.choice([1, 4, 16, 64]), rng.choice([4, 16, 48, 64])
    rows, prefixes, now_s = [], [], 0.0
    gap_s = rng.choice([0.02, 0.2, 1.0])
    for _ in range(rng.randint(1, 80)):
        ids = [rng.randrange(2) for _ in range(rng.randrange(6))]
        rows.append(
            (now_s, max(1, len(ids) * id_tokens + rng.choice([0, rng.randrange(300)])), rng.randint(1, 200))
        )
        prefixes.append(pack(*ids))
        now_s += rng.choice([0, 1, 1, 1]) * rng.expovariate(1 / gap_s)
    trace = make_trace(
        *rows,
        prefixes=prefixes,
        block_tokens=id_tokens,
        priority=np.array([rng.randrange(3) for _ in rows]),
        max_tokens=np.array([rng.choice([0, output]) for _, _, output in rows]),
    )
    full, window = rng.choice([(1, 0), (1, 0), (1, 0), (1, 1), (1, 5), (0, 1)])
    chunked = rng.random() < 0.85
    engine = make_engine(
        max_batched_tokens=rng.choice([32, 200, 2048]) if chunked else 1000,
        max_seqs=rng.choice([1, 3, 32]),
        max_model_len=rng.choice([600, 1000]),
        block_size=block,
        kv_blocks=rng.choice([500, 900, 2000, 50_000]) // block * (full + window),
        prefix_cache=rng.random() < 0.8,
        async_scheduling=rng.random() < 0.5,
        by_priority=rng.random() < 0.3,
        watermark=rng.choice([0, 0, 0.05]),
        full_groups=full,
        window_groups=window,
        window_tokens=rng.choice([50, 128, 300]) if window else 0,
        chunked_prefill=chunked,
    )
    timing = PlainTiming(
        step_s=rng.uniform(0.005, 0.01),
        token_s=rng.uniform(1e-5, 1e-4),
        context_s=rng.uniform(1e-8, 1e-5) if full else 0.0,
        window_s=rng.uniform(1e-8, 1e-5) if window else 0.0,
        front_s=rng.choice([0, rng.uniform(0, 0.02)]),
        front_token_s=rng.choice([0, 1e-5]),
    )
    settings = {
        "replicas": rng.randint(1, 3),
        "ordering": rng.choice([Fcfs, Sjf, lambda: Aging(50)]),
        "predictor": Foreseen([output * rng.uniform(0.5, 2) for _, _, output in rows]),
        "max_in_flight": rng.choice([None, None, 1, 5]),
        "clients": rng.choice([None, None, None, 7]),
    }
    router = rng.choice([LeastLoaded, RoundRobin])
    return trace, lambda **changes: make_setup(
        engine=engine, timing=timing, router=router(), **settings | changes
    )
