"""The plug-in inside `vllm serve`."""

import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).parents[3]
SCENARIO = """
version = 1
policy = "sjf"
classes = { batch = { preemptible = true } }
"""


class Server:
    def __init__(self, url, log):
        import openai

        self.url, self.log = url, log
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=120)

    def ask(self, text, max_tokens, stream=False, **claims):
        return self.client.chat.completions.create(
            model="HuggingFaceTB/SmolLM2-135M-Instruct",
            messages=[{"role": "user", "content": text}],
            max_tokens=max_tokens,
            temperature=0,
            stream=stream,
            extra_body={"ignore_eos": True, "vllm_xargs": claims},
        )

    def metric(self, name):
        with urlopen(f"{self.url}/metrics") as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))

    def wait_for(self, name, value):
        assert eventually(lambda: self.metric(name) == value), f"{name} never came to {value}"


def eventually(holds):
    return any(holds() or time.sleep(0.05) for _ in range(1200))


def words(stream):
    return (text for chunk in stream if (text := chunk.choices[0].delta.content))


@pytest.fixture
def server(shared, tmp_path, monkeypatch):
    """It has one seat."""
    (tmp_path / "scenario.toml").write_text(SCENARIO)
    monkeypatch.setenv("QUEUECAST_SCENARIO", str(tmp_path / "scenario.toml"))
    monkeypatch.setenv("QUEUECAST_STATE", str(tmp_path / "state"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    flags = "--max-num-seqs 1 --scheduler-cls queuecast.sched.plugin.Scheduler"
    with import_module("whole_loop").vllm_server(tmp_path / "vllm.log", flags) as (_, url, *_):
        server = Server(url, tmp_path / "vllm.log")
        with server.client:
            yield server


@pytest.mark.real_vllm
def test_a_short_job_overtakes_a_long_one_and_best_effort_makes_way(server, tmp_path):
    long, short = "Write a long essay on the history of Rome.", "Is Rome in Italy? Answer yes or no."
    begun = []

    def begin(text):
        """Both have the same limit, so only their words tell them apart."""
        with server.ask(text, 1500, stream=True, queuecast_predicted_tokens="nonsense") as answer:
            next(words(answer))
            begun.append(text)

    with ThreadPoolExecutor(2) as pool, server.ask("Hold the seat.", 1500, stream=True):
        server.wait_for("num_requests_running", 1)
        for waiting, text in enumerate([long, short], 1):
            pool.submit(begin, text)
            server.wait_for("num_requests_waiting", waiting)
    assert begun == [short, long]

    undisturbed = server.ask(long, 32).choices[0].message.content
    with server.ask(long, 32, stream=True, queuecast_class="batch") as answer:
        essay = words(answer)
        first = next(essay)
        assert server.ask(short, 2).usage.completion_tokens == 2
        assert first + "".join(essay) == undisturbed
    server.wait_for("num_preemptions_total", 1)

    assert eventually((tmp_path / "state").exists), "what it has learned is kept"
    log = server.log.read_text()
    assert "queuecast orders the queue of vLLM's Scheduler by priority, then sjf" in log
    assert "queuecast:" not in log
