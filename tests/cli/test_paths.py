"""Names that are no file's are bad input, and no output takes the place of an input."""

import shutil
from pathlib import Path

import pytest

from queuecast.cli import main
from queuecast.files.paths import is_among

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/traces"
NOBODYS = "~no-such-user/x"
TOO_LONG = "m" * 5000
ODD_NAMES = pytest.mark.parametrize("name", [NOBODYS, TOO_LONG], ids=["nobody's home", "too long"])


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@ODD_NAMES
@pytest.mark.parametrize("field", ["model", "trace", "profile"])
def test_an_odd_name_in_a_scenario_is_bad_input(field, name):
    Path("odd.toml").write_text(f'{field} = "{name}"')
    assert main(["simulate", "odd.toml"]) == 2


@ODD_NAMES
@pytest.mark.parametrize(
    "line",
    [
        "simulate --requests-out log.csv --trace",
        "compare --jobs 1 --model",
        "compare --jobs 1 --trace",
        "predictor train --out weights.json",
        "validate log.csv --gpu H100 --models",
        "validate log.csv --gpu H100 --model",
    ],
)
def test_an_odd_name_in_a_flag_is_bad_input(line, name):
    Path("log.csv").write_text("arrival_s,input_tokens,output_tokens,ttft_s,e2e_s\n0,10,10,0.1,1\n")
    assert main([*line.split(), name]) == 2


def test_a_file_is_known_by_any_of_its_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("link.csv").symlink_to("trace.csv")
    assert is_among("~/link.csv", [None, Path("trace.csv")])
    assert not is_among("other.csv", [None, Path("trace.csv"), NOBODYS])


def test_a_trace_is_not_saved_over_the_scrape_that_it_comes_from():
    for name in "before", "after":
        shutil.copy(EXAMPLES / f"metrics_{name}.txt", name)
    assert main(["trace", "from-metrics", "before", "after", "--interval-s", "600", "--out", "./after"]) == 2
    assert Path("after").read_bytes() == (EXAMPLES / "metrics_after.txt").read_bytes()
