from pathlib import Path

from queuecast.files.figures import attained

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


def test_schedule_is_saved_as_a_scenario_that_costs_what_was_said(cli, tmp_path):
    rows = [f"{at},20,50" for at in [*range(0, 200, 10), *range(100, 200, 10)]]
    (trace := tmp_path / "trace.csv").write_text("\n".join(["arrival_s,input_tokens,output_tokens", *rows]))
    words = (
        "plan",
        "--trace",
        trace,
        "--gpu",
        "H100",
        "--tp",
        1,
        "--max-seqs",
        1,
        "--slo-ttft-ms",
        200,
        "--schedule",
    )
    words += "--period-s", 100, "--autoscaling.cold-start-s", 10, "--faults.mean-life-s", 1e9, "--jobs", 1
    plan = cli(*words, "--out", tmp_path / "day.toml", "--json")
    timetable, run = plan["schedule"]["timetable"], cli("simulate", tmp_path / "day.toml", "--json")
    assert run["rental"]["cost"] == timetable["cost"] < plan["schedule"]["fixed"]["cost"]
    text = cli(*words)
    assert all(said in text for said in ("0:01:40", "A schedule is a model", "Faults are a model"))


def test_fleet_that_just_misses_never_reads_as_if_it_held():
    assert [attained(share) for share in (0.9896, 0.99, 1)] == ["98.9%", "99.0%", "100.0%"]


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
