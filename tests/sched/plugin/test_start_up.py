import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from queuecast import InputError, Job
from queuecast.sched.plugin import Scheduler
from queuecast.sched.plugin.memory import Memory
from queuecast.sched.plugin.settings import load_settings

ROOT = Path(__file__).parents[3]


@pytest.fixture
def load(tmp_path):
    def load(text, **environment):
        (tmp_path / "scenario.toml").write_text(f"version = 1\n{text}")
        return load_settings({"QUEUECAST_SCENARIO": str(tmp_path / "scenario.toml"), **environment})

    return load


def test_without_a_scenario_short_answers_go_first_and_nobody_starves():
    settings = load_settings({})
    assert (settings.scenario.policy, settings.ignored) == ("aging", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [('predictor = "oracle"', "only the simulator"), ('policy = "sfj"', "Did you mean sjf"), ("x = 1", "x")],
)
def test_what_cannot_run_is_refused_by_name(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_what_only_the_proxy_enforces_is_named(load):
    settings = load('max_in_flight = "auto"\nmax_queued = 0\nrouter = "prefix"\ntenants.a.tokens_per_s = 5')
    assert settings.ignored == ("max_in_flight", "router", "max_queued", "tenants.a.tokens_per_s")


def test_a_scenario_that_scales_or_fails_in_simulation_still_orders_one_engine(load):
    assert load("[autoscaling]\n[faults]").ignored == ("autoscaling", "faults")


def test_a_damaged_state_is_reported_in_vllms_own_log(tmp_path, caplog):
    (tmp_path / "state").write_text("noise")
    Memory(load_settings({"QUEUECAST_STATE": str(tmp_path / "state")}), "model", 0).close()
    assert [(each.name, "set aside" in each.message) for each in caplog.records] == [("vllm.queuecast", True)]


def test_claims_do_not_get_round_a_proxys_keys(load):
    keys = 'proxy.keys = [{ key_env = "KEY", tenant = "a" }]'
    assert not load(keys).believes_claims
    assert load(keys, QUEUECAST_CLAIMS="believe").believes_claims
    assert not load("", QUEUECAST_CLAIMS="ignore").believes_claims
    with pytest.raises(InputError, match="believe or ignore"):
        load("", QUEUECAST_CLAIMS="no")


def test_each_engine_keeps_what_it_learned_across_a_restart(tmp_path, monkeypatch):
    def run(engine=0, answers=0, **environment):
        memory = Memory(load_settings(environment), "some/model", engine)
        for _ in range(answers):
            memory.predictor.observe(job, 5_000)
        memory.close()
        return memory.predictor.predict(job)

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    job = Job(0, 0.0, 5, prompt="Is Rome in Italy?")
    untaught, taught = run(), run(answers=20)
    assert run() == pytest.approx(taught)
    assert run(engine=1) == run(QUEUECAST_STATE="off") == untaught < taught / 2
    with pytest.raises(InputError):
        run(QUEUECAST_STATE=str(tmp_path))


def test_a_release_without_the_internals_stops_with_both_releases_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__="0.4.0"))
    with pytest.raises(InputError, match=r"vLLM 0\.4\.0.*scheduler\.Scheduler is missing.*vLLM 0\.35\.0"):
        Scheduler(vllm_config=None)


@pytest.mark.real_vllm
def test_changed_internals_are_noticed_whatever_the_release_is_called(shared):
    script = """
import json
from queuecast import InputError
from queuecast.sched.plugin.internals import load_internals

vllm = load_internals()
for owner, name, value in [
    (vllm.plain, "_preempt_request", json.dump),
    (vllm.plain, "finish_requests", json.dump),
    (vllm.queue, "__abstractmethods__", {"rotate"}),
    (vllm.request, "num_tokens", property()),
]:
    old = getattr(owner, name)
    setattr(owner, name, value)
    try:
        load_internals()
    except InputError as error:
        print(error)
    setattr(owner, name, old)
"""
    command = [shared / "tools/vllm-cpu", "python", "-c", script]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert "Scheduler._preempt_request takes (" in said
    assert "Scheduler.finish_requests no longer has" in said
    assert "a queue now needs rotate" in said
    assert "Request.num_tokens is missing" in said
