"""vLLM with the plug-in, and the simulator's replica, stepped through the same cases."""

import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path
from runpy import run_path

import pytest
import tomli_w

from tests.sim.vllm_cases import assert_same_steps, replay

ROOT = Path(__file__).parents[3]
TENANTS = {"a": {"weight": 3}, "b": {"weight": 1}}
CLASSES = {"chat": {"priority": 0, "slo_ttft_ms": 5_000}, "batch": {"priority": 2, "slo_ttft_ms": 40_000}}
BEST_EFFORT = {"chat": {"priority": 0}, "batch": {"preemptible": True}}
SCENARIOS = [
    {"policy": "fcfs"},
    {"policy": "sjf"},
    {"policy": "sjf", "max_wait_s": 20.5},
    {"policy": "aging", "aging_tokens_per_s": 0.5},
    {"policy": "priority", "within": "sjf", "classes": CLASSES},
    {"policy": "fair", "within": "sjf", "tenants": TENANTS},
    {"policy": "deadline", "classes": CLASSES},
    {"policy": f"{ROOT}/examples/policies/smallest_first.py:SmallestFirst"},
    {"policy": "sjf", "classes": BEST_EFFORT},
    {"policy": "fair", "tenants": TENANTS, "classes": BEST_EFFORT, "max_wait_s": 40.5},
]


def make_cases(shared, count, seed):
    random_case, rng = run_path(str(shared / "tools/vllm_oracle.py"))["random_case"], random.Random(seed)
    for number in range(count):
        case = random_case(rng)
        case["scenario"] = SCENARIOS[number % len(SCENARIOS)]
        case["toml"] = tomli_w.dumps(case["scenario"] | {"version": 1, "predictor": "history"})
        case["watermark"] = rng.choice([0, 0, 0.05])
        for r in case["requests"]:
            r |= {"eos": rng.random() < 0.6, "tenant": rng.choice("abc")}
            r["class"] = rng.choice(["chat", "batch", ""])
            if rng.random() < 0.5:
                r["predicted_tokens"] = rng.randint(1, 2 * r["output_tokens"])
        case["clock"] = []
        replay(case, leaps=False, clock=case["clock"])
        yield case


def step_vllm(shared, cases):
    done = subprocess.run(
        [shared / "tools/vllm-cpu", "python", Path(__file__).with_name("plugged_oracle.py")],
        input="".join(json.dumps(case) + "\n" for case in cases),
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{shared / 'tools'}"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.real_vllm
def test_every_step_has_the_same_batch_preemptions_and_finishes(shared):
    cases = list(make_cases(shared, 200, seed=1))
    preemptions, reordered = Counter(), Counter()
    for case, steps in zip(cases, step_vllm(shared, cases), strict=True):
        assert_same_steps(case, steps, leaps=False)
        assert_same_steps(case, steps, leaps=True)
        kind = SCENARIOS.index(case["scenario"]), case["async"]
        preemptions[kind] += sum(len(step["preempted"]) for step in steps)
        reordered[kind] += steps != replay(case | {"scenario": {}}, leaps=True)
    assert len(+preemptions) == 2 * len(SCENARIOS), "each policy met preemption, both plain and async"
    assert {policy for policy, _ in +reordered} == set(range(1, len(SCENARIOS))), "only fcfs is vLLM's order"
