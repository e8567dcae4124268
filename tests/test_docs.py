"""The examples in the README and the docs run, and so does every example scenario."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import queuecast
from queuecast.cli import main
from queuecast.scenario.load import load_scenario
from queuecast.scenario.scenario import Scenario

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if language == "python":
            exec(block, names)
        elif language == "toml":
            Path("example.toml").write_text(block)
            load_scenario("example.toml", {})
        elif language == "console":
            for line in re.findall(r"(?m)^\$ (?:queuecast|\./run) (.*)", block.replace("\\\n", "")):
                assert main(shlex.split(line, comments=True)) == 0, line


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/scenarios/*.toml")), ids=lambda path: path.name)
def test_an_example_scenario_serves_its_traffic(path):
    assert queuecast.simulate(path, requests=500).summary.completed > 250


def test_every_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES).replace("`--", "`").replace("-", "_")
    assert [name for name in Scenario.__struct_fields__ if not re.search(rf"`\[*{name}\b", text)] == []
