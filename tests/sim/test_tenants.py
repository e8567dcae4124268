"""Tenants, classes and admission, through whole simulations."""

import numpy as np
import pytest
from pytest import approx

from queuecast import compare, simulate


@pytest.mark.parametrize("limit", [None, "auto"])
@pytest.mark.parametrize(("within", "predictor"), [("fcfs", "history"), ("sjf", "noisy")])
def test_backlogged_tenants_get_their_weights_shares_of_tokens(limit, within, predictor):
    tenants = {"a": {"weight": 5}, "b": {"weight": 3}, "c": {"weight": 2}}
    settings = {"tenants": tenants, "requests": 6000, "rate": 20, "replicas": 2, "max_in_flight": limit}
    result = simulate(**settings, policy="fair", within=within, predictor=predictor)
    log = result.requests
    start_s = log.arrival_s + log.queue_s
    backlogged = (start_s > 30) & (start_s < 600)
    tokens, tenant = (
        (log.input_tokens + log.output_tokens)[backlogged],
        np.array(log.trace.tenant)[backlogged],
    )
    assert [tokens[tenant == name].sum() / tokens.sum() for name in "abc"] == approx(
        [0.5, 0.3, 0.2], rel=0.02
    )
    assert result.summary.fairness_index > 0.99


def test_the_fairness_index_sees_a_flood_and_does_not_blame_a_modest_tenant():
    tenants = {"flood": {"share": 0.9}, "modest": {"share": 0.1}}
    fcfs, fair = compare(tenants=tenants, requests=1500, rate=7, policy=["fcfs", "fair"])
    assert fcfs.summary.fairness_index < 0.85
    assert fair.summary.fairness_index > 0.99
    assert fair.summary.tenants["modest"].longest_wait_s < fcfs.summary.tenants["modest"].longest_wait_s / 10


@pytest.mark.parametrize("limit", [None, 8])
def test_nobody_overtakes_a_request_that_has_waited_out_the_bound(limit):
    def overtakes(log):
        """Pairs in which the later arrival started first, though the earlier had by then waited 20 s."""
        start_s = log.arrival_s + log.queue_s
        sent_ahead_s = 3 if limit else 0  # What a sidecar has let through may wait for a long prefill.
        earlier, later = np.triu_indices(len(log), 1)
        overdue = start_s[later] > log.arrival_s[earlier] + 20 + sent_ahead_s
        return int((overdue & (start_s[later] < start_s[earlier])).sum())

    free, bounded = compare(
        requests=1200, rate=0.85, max_seqs=8, policy="sjf", max_wait_s=[None, 20], max_in_flight=limit
    )
    assert overtakes(free.requests) > 1000
    assert overtakes(bounded.requests) == 0
    assert bounded.summary.longest_wait_s < free.summary.longest_wait_s


def test_best_effort_requests_make_way_for_those_that_are_latency_sensitive():
    def chat_wait_s(preemptible):
        classes = {"chat": {"share": 0.1}, "batch": {"share": 0.9, "priority": 1, "preemptible": preemptible}}
        synthetic = {"input_tokens": 100, "output_tokens": 1000}
        summary = simulate(
            classes=classes, synthetic=synthetic, requests=200, max_seqs=8, policy="priority"
        ).summary
        assert summary.completed == 200
        return summary.classes["chat"].queue_s.p50

    assert chat_wait_s(True) < 0.1 < 1 < chat_wait_s(False)


def test_a_tenant_is_held_to_its_quota():
    tenants = {"capped": {"tokens_per_s": 500, "burst_tokens": 5000}, "free": {}}
    result = simulate(tenants=tenants, gpu="H100", requests=3000, rate=5)
    log = result.requests
    served = (np.array(log.trace.tenant) == "capped") & (log.status == 0)
    assert (log.input_tokens + log.output_tokens)[served].sum() == approx(
        500 * log.arrival_s[-1] + 5000, rel=0.03
    )
    assert (
        result.summary.rejections["quota"]
        == result.summary.tenants["capped"].rejected
        == result.summary.rejected
    )


def test_a_timeout_bounds_the_wait_and_the_overload_shows_as_rejections():
    result = simulate(requests=500, rate=3, max_seqs=8, max_in_flight=8, queue_timeout_s=5)
    assert 4.9 < result.summary.longest_wait_s < 6
    assert result.summary.rejections["timeout"] > 100
    assert not result.queue_grows


def test_in_overload_shedding_lets_the_rest_meet_their_slo():
    kept, shed = (
        run.summary for run in compare("examples/scenarios/shedding.toml", rate=3, shed=[False, True])
    )
    assert shed.goodput_rps > 3 * kept.goodput_rps
    assert shed.slo_attainment > 0.9 * shed.completed / shed.requests


def test_a_class_is_judged_by_its_own_slo_and_a_conversation_keeps_its_tenant():
    classes = {"strict": {"slo_ttft_ms": 0.001}, "lax": {}}
    result = simulate(
        classes=classes, tenants={"a": {}, "b": {}}, requests=200, rate=0.2, synthetic={"turns": 4}
    )
    assert [result.summary.classes[name].slo_attainment for name in classes] == [0, 1]
    trace = result.requests.trace
    assert len(set(zip(trace.session, trace.tenant, strict=True))) == len(set(trace.session))
