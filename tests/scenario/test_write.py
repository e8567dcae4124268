from pathlib import Path

import pytest
from msgspec.structs import replace

from queuecast.scenario.load import load_scenario
from queuecast.scenario.write import as_toml

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "scenarios").glob("*.toml"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_scenario_saved_elsewhere_reads_back_the_same(path, tmp_path):
    scenario = load_scenario(path, {})
    (copy := tmp_path / "copy.toml").write_text(as_toml(scenario), encoding="utf-8")
    trace = scenario.trace and str(Path(scenario.trace).resolve())
    assert load_scenario(copy, {}) == replace(scenario, trace=trace)
