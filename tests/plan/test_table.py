import json
from pathlib import Path

import pytest
from pytest import approx

import queuecast

RATES = Path(__file__).parents[2] / "examples" / "plans" / "rates.json"


def counts(plan):
    return {pool.gpu: pool.replicas for pool in plan.fleet}


def test_melange_example_gives_its_published_optimum(shared):
    plan = queuecast.plan(table=shared / "data/runs/formats/melange-example.json")
    assert counts(plan) == {"A10G": 3, "A100-80GB": 1}
    assert plan.cost_per_hour == approx(6.70)


def test_table_alone_is_packed_and_marked_as_unchecked():
    # 8, 4, 4 and 4 requests a second. Only an H100 serves the last, and the second and third fill it to 98%.
    plan = queuecast.plan(table=RATES)
    assert (counts(plan), plan.cost_per_hour) == ({"L4": 2, "H100": 1}, 4.0)
    assert plan.best_single.cost_per_hour == 6.0
    assert plan.slo_attainment is None
    assert "not checked by simulation" in plan.answer


def test_own_prices_and_availability_change_the_packing(tmp_path):
    (prices := tmp_path / "prices.csv").write_text("GPU;Price\nl4;1,75\n")
    assert counts(queuecast.plan(table=RATES, prices=prices)) == {"H100": 2}
    assert counts(queuecast.plan(table=RATES, available={"L4": 1})) == {"H100": 2}


def test_budget_too_small_names_the_nearest_fleet():
    with pytest.raises(queuecast.InputError, match=r"budget of \$3.00.*2 × L4 \+ 1 × H100, for \$4.00"):
        queuecast.plan(table=RATES, budget=3)


def test_solver_out_of_time_reports_its_gap():
    plan = queuecast.plan(table=RATES, time_limit_s=0)
    assert plan.ilp.bound_per_hour <= 4.0 <= plan.cost_per_hour
    assert plan.ilp.gap == approx(1 - plan.ilp.bound_per_hour / plan.cost_per_hour)
    assert "ran out of time" in plan.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"workload_distribution": [[1.0]]}, "gpu_info.L4.tputs must have a rate for each cell"),
        ({"workload_distribution": [[40, 20], [20, 20]]}, "sums to 100"),
        ({"total_request_rate": None}, "Give --rate"),
        ({"gpu_info": {"L4": {"cost": 1, "tputs": [[1, 1], [1, 0]]}}}, "bucket 4"),
    ],
)
def test_bad_table_is_refused_by_its_field(tmp_path, change, message):
    (path := tmp_path / "rates.json").write_text(json.dumps(json.loads(RATES.read_text()) | change))
    with pytest.raises(queuecast.InputError, match=message):
        queuecast.plan(table=path)
