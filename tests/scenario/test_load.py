import numpy as np
import pytest

from queuecast import InputError, simulate
from queuecast.scenario.load import load_scenario


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "scenario.toml").write_text(text)
        return tmp_path / "scenario.toml"

    return save


def test_a_setting_overrides_its_field_and_leaves_the_rest(saved):
    scenario = load_scenario(saved('gpu = "L4"\nreplicas = 2\nrate = 3'), {"replicas": np.int64(5)})
    assert (scenario.gpu, scenario.replicas, scenario.rate) == ("L4", 5, 3)


def test_a_setting_takes_the_place_of_the_files_other_way_to_say_it(saved):
    scenario = load_scenario(saved("rate = 3\n[synthetic]\nturns = 2"), {"clients": 4, "trace": "a.csv"})
    assert (scenario.rate, scenario.synthetic) == (None, None)


def test_a_trace_is_found_beside_the_scenario(saved, tmp_path):
    (tmp_path / "lengths.csv").write_text("input_tokens,output_tokens\n10,20\n")
    assert simulate(saved('trace = "lengths.csv"\nrate = 1')).summary.completed == 1
    with pytest.raises(InputError, match="Give --rate or --clients"):
        simulate(saved('trace = "lengths.csv"'))


def test_a_gpu_and_a_node_price_of_ones_own(saved):
    path = saved(
        'gpu = "Mine"\nreplicas = 3\nrequests = 5\n'
        "[gpus.Mine]\nmemory_gib = 48\nbandwidth_gb_per_s = 900\nbf16_tflops = 300\n"
        "[prices]\nMine = { per_hour = 10, gpus_per_node = 2 }"
    )
    assert simulate(path).summary.cost_per_hour == 20
    assert simulate(path, price=1.5).summary.cost_per_hour == 4.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replcas = 2", r"scenario\.toml.*Did you mean replicas"),
        ('replicas = "two"', r"scenario\.toml.*replicas"),
        ("version = 2", "Upgrade queuecast"),
        ("[synthetic]\nturn = 2", "Did you mean turns"),
        ("[prices]\nH10O = 2", "Did you mean H100"),
        ('trace = "a.csv"\n[synthetic]', "keep one"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        simulate(saved(text))
