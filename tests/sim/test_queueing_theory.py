"""One sequence at a time is an M/G/1 queue, whose mean waits are known."""

import numpy as np
import pytest
from pytest import approx

import queuecast

UTILISATION = 0.6
SERIAL = {
    "gpu": "H100",
    "synthetic": {"input_tokens": 100, "output_tokens": {"distribution": "exponential", "mean": 400}},
    "predictor": "oracle",
}


def serve(policy, limit):
    probe = queuecast.simulate(**SERIAL, **limit, requests=5_000, clients=1).summary
    rate = UTILISATION * probe.requests_per_s
    log = queuecast.simulate(**SERIAL, **limit, policy=policy, requests=100_000, rate=rate).requests
    return log.queue_s, rate, log.e2e_s - log.queue_s


@pytest.mark.parametrize("limit", [{"max_seqs": 1}, {"max_in_flight": 1}])
def test_fcfs_waits_as_pollaczek_and_khinchine_say(limit):
    queue_s, rate, service_s = serve("fcfs", limit)
    residual_s = rate * np.mean(service_s**2) / 2
    assert queue_s.mean() == approx(residual_s / (1 - rate * service_s.mean()), rel=0.05)


@pytest.mark.parametrize("limit", [{"max_seqs": 1}, {"max_in_flight": 1}])
def test_sjf_waits_as_the_formula_for_non_preemptive_priorities_says(limit):
    queue_s, rate, service_s = serve("sjf", limit)
    residual_s = rate * np.mean(service_s**2) / 2
    load_ahead = rate * np.cumsum(np.sort(service_s)) / len(service_s)
    assert queue_s.mean() == approx(np.mean(residual_s / (1 - load_ahead) ** 2), rel=0.05)
