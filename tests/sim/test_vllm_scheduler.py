"""The replica that users get, against vLLM's own scheduler."""

import gzip
import json
import random
import subprocess

import pytest

from tests.sim.vllm_cases import assert_same_steps


@pytest.mark.parametrize("leaps", [True, False])
def test_every_recorded_case_schedules_the_same_tokens_in_every_step(shared, leaps):
    with gzip.open(shared / "data/vllm/scheduler_cases.jsonl.gz", "rt") as lines:
        recorded = [json.loads(line) for line in lines]
    assert len(recorded) >= 200
    for each in recorded:
        assert_same_steps(each["case"], each["steps"], leaps)


@pytest.mark.real_vllm
def test_fresh_cases_with_stop_tokens_and_watermarks_schedule_alike(shared):
    def oracle(*flags, cases=()):
        command = [shared / "tools/vllm-cpu", "python", shared / "tools/vllm_oracle.py", *flags]
        text = "".join(json.dumps(case) + "\n" for case in cases)
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    fresh = oracle("--random", "300", "--seed", "2")
    assert len(fresh) == 300
    rng = random.Random(2)
    for each in fresh:
        assert_same_steps(each["case"], each["steps"], leaps=True)
        each["case"]["watermark"] = rng.choice([0, 0.05, 0.2])
        for request in each["case"]["requests"]:
            request["eos"] = rng.random() < 0.6
    cases = [each["case"] for each in fresh]
    for case, answer in zip(cases, oracle(cases=cases), strict=True):
        assert_same_steps(case, answer["steps"], leaps=True)
