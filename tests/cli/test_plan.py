from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
SLO = "--slo-ttft-ms", 2000, "--slo-tpot-ms", 80


def test_saved_plan_simulates_alike_from_another_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    words = (
        "plan",
        "--trace",
        "traces/chat.csv",
        "--rate",
        12,
        "--gpus",
        "L40S",
        "--tps",
        1,
        "--jobs",
        1,
        *SLO,
    )
    plan = cli(*words, "--prices", "L40S=2", "--out", tmp_path / "plan.toml", "--json")
    assert "vllm serve meta-llama/Llama-3.1-8B-Instruct" in cli(*words)
    monkeypatch.chdir(tmp_path)
    run = cli("simulate", "plan.toml", "--json")
    assert (run["slo_attainment"], run["cost_per_hour"]) == (plan["slo_attainment"], 2 * plan["gpus"])
    for key in "gpu", "tp", "replicas", "role":
        assert [pool[key] for pool in run["fleet"]] == [pool[key] for pool in plan["fleet"]]


def test_plan_never_overwrites_its_trace(cli, tmp_path):
    (trace := tmp_path / "trace.csv").write_text("input_tokens,output_tokens\n1,1\n")
    assert "would overwrite" in cli("plan", "--trace", trace, "--out", trace, fails=True)


def test_table_is_planned_and_said_to_be_unchecked(cli):
    text = cli("plan", "--table", EXAMPLES / "plans" / "rates.json")
    assert "2 × L4 + 1 × H100 for $4.00" in text
    assert "Not checked by simulation" in text


def test_capacity_says_which_bound_binds(cli):
    words = "capacity", "--gpu", "H100", "--kv-tokens", 10_000, "--requests", 200, "--jobs", 1, *SLO
    found = cli(*words, "--json")
    assert 0 < found["max_rate_rps"] < found["stable_rate_rps"]
    assert "KV memory binds" in cli(*words)
