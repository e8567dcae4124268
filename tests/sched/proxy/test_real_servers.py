"""The reference clients, through the real command, to real servers."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest

import queuecast

MESSAGES = [{"role": "user", "content": "Count from one to fifty."}]


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return import_module("proxy_rig")


def use_openai_and_anthropic(url, model):
    """Five requests at once. Returns the output lengths that the clients were told of."""
    import anthropic
    import openai

    ask = {"model": model, "messages": MESSAGES, "max_tokens": 4}
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as gpt,
        anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as claude,
        ThreadPoolExecutor(5) as pool,
    ):
        assert any(each.id.startswith(model) for each in gpt.models.list())

        def claude_stream():
            with claude.messages.stream(**ask) as stream:
                return stream.get_final_message()

        whole, chunks, *others = (
            each.result()
            for each in [
                pool.submit(gpt.chat.completions.create, **ask),
                pool.submit(lambda: list(gpt.chat.completions.create(**ask, stream=True))),
                pool.submit(gpt.responses.create, model=model, input="Count to fifty.", max_output_tokens=4),
                pool.submit(claude.messages.create, **ask),
                pool.submit(claude_stream),
            ]
        )
    assert all(chunk.choices for chunk in chunks), "the usage that the proxy asked for is hidden"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return {whole.usage.completion_tokens, *(each.usage.output_tokens for each in others)}


def check_log(front, requests, output_tokens):
    status = front.status()
    rows = list(map(json.loads, Path("log.jsonl").read_text().splitlines()))
    assert [(row["status"], row["estimated"]) for row in rows] == [("ok", False)] * requests
    assert output_tokens <= {row["output_tokens"] for row in rows}
    assert (status["held"], status["backends"][0]["in_flight"]) == (0, 0)
    assert queuecast.simulate(trace="log.jsonl").summary.completed == requests


@pytest.mark.real_vllm
def test_in_front_of_vllm(shared, rig, tmp_path):
    with (
        import_module("whole_loop").vllm_server(tmp_path / "vllm.log") as (_, url, *_),
        rig.proxy("--backend", url, "--policy", "aging", "--ask-usage", "--log", "log.jsonl") as front,
    ):
        check_log(front, 5, use_openai_and_anthropic(front.url, "HuggingFaceTB/SmolLM2-135M-Instruct"))
        assert front.status()["backends"][0]["waiting"] is not None


@pytest.mark.real_ollama
def test_in_front_of_ollama(rig):
    import ollama

    with (
        rig.ollama() as server,
        rig.proxy(
            "--backend", server.url, "--max-in-flight", 1, "--ask-usage", "--log", "log.jsonl"
        ) as front,
        ollama.Client(front.url, headers={"Host": "laptop.example"}) as client,
    ):
        *_, last = client.chat("smol", MESSAGES, stream=True, options={"num_predict": 3})
        whole = client.generate("smol", "Count to fifty.", options={"num_predict": 2})
        check_log(front, 7, {last.eval_count, whole.eval_count} | use_openai_and_anthropic(front.url, "smol"))
