import json

from pytest import approx

from queuecast.traces.log import write_trace
from queuecast.traces.read import read_trace
from queuecast.traces.summary import ideal_hit_tokens, summarise


def test_every_published_trace_reads_to_its_facts(shared):
    for name, facts in json.loads((shared / "data/traces/facts.json").read_text()).items():
        trace = read_trace(shared / "data/traces" / name)
        info = summarise(trace)
        for figure in "requests", "input_tokens", "output_tokens", "span_s":
            assert getattr(info, figure) == facts[figure], (name, figure)
        assert ideal_hit_tokens(trace) == facts.get("hit_tokens", 0), name
        assert info.prefix_hit_ratio == approx(facts.get("ideal_hit_ratio_tokens", 0), abs=1e-6), name
        assert (trace.block_tokens, trace.notes) == (facts.get("block_tokens", 0), ()), name


def test_azure_and_vidur_hold_the_same_requests(shared):
    azure, vidur = (
        read_trace(shared / f"data/traces/{name}_code.csv") for name in ("azure", "vidur_splitwise")
    )
    assert azure.arrival_s.tolist() == vidur.arrival_s.tolist()
    assert azure.input_tokens.tolist() == vidur.input_tokens.tolist()


def test_conversations_in_a_folder_share_nothing(shared):
    facts = json.loads((shared / "data/traces/facts.json").read_text())
    each = [figures for name, figures in facts.items() if name.startswith("weka/")]
    trace = read_trace(shared / "data/traces/weka")
    assert len(trace) == sum(figures["requests"] for figures in each)
    assert ideal_hit_tokens(trace) == sum(figures["hit_tokens"] for figures in each)


def test_mooncake_keeps_its_hits_through_our_log(shared, tmp_path):
    facts = json.loads((shared / "data/traces/facts.json").read_text())["mooncake_conversation.jsonl"]
    write_trace(read_trace(shared / "data/traces/mooncake_conversation.jsonl"), tmp_path / "log.csv")
    assert ideal_hit_tokens(read_trace(tmp_path / "log.csv")) == facts["hit_tokens"]
