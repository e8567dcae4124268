import dataclasses
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from queuecast.files.errors import InputError
from queuecast.traces.log import ABORTED, FAILED, OK, REJECTED, RequestLog, read_log, write_log, write_trace
from queuecast.traces.prefixes import pack_ids
from queuecast.traces.read import read_trace
from queuecast.traces.summary import ideal_hit_tokens
from queuecast.traces.trace import Trace

LOG = RequestLog(
    Trace(
        "t",
        input_tokens=np.array([40, 900_000, 33, 5]),
        output_tokens=np.array([7, 11, 3, 2]),
        arrival_s=np.array([0, 1e-7, 0.1 + 0.2, 1e5 / 3]),
        prefixes=[pack_ids([0, 2**64 - 1, 5]), b"", pack_ids([0, 2**64 - 1, 6]), pack_ids([0])],
        block_tokens=16,
        max_tokens=np.array([0, 11, 0, 9]),
        predicted_tokens=np.array([6.5, np.nan, 1 / 3, 2]),
        priority=np.array([-1, 0, 2, 0]),
        tenant=["=cmd()", "Zoë, Ltd", "", "a"],
        request_class=["chat"] * 4,
        model=["m"] * 4,
        session=["007", "", "007", "x"],
        prompt=["secret"] * 4,
    ),
    status=np.array([OK, REJECTED, ABORTED, FAILED], np.int8),
    ttft_s=np.array([np.pi, np.nan, 1e-9, np.nan]),
    e2e_s=np.array([np.e * 2, np.nan, 0.5, np.nan]),
    queue_s=np.array([0, np.nan, 0, 1.234]),
    replica=np.array([0, -1, 3, 1]),
    cached_tokens=np.array([0, -1, 32, 0]),
    estimated=np.array([False, True, False, False]),
)
NAMES = ["log.csv", "log.jsonl", "log.csv.gz", "log.jsonl.gz"]


@pytest.mark.parametrize("name", NAMES)
def test_a_log_comes_back_exactly(tmp_path, name):
    write_log(LOG, tmp_path / name)
    back = read_log(tmp_path / name)
    for ours, theirs in (LOG, back), (LOG.trace, back.trace):
        for field in dataclasses.fields(ours):
            if field.name not in ("trace", "name", "prefixes", "prompt"):
                assert_array_equal(getattr(theirs, field.name), getattr(ours, field.name), field.name)
    assert back.trace.prompt is None


@pytest.mark.parametrize("name", NAMES)
def test_a_replay_has_the_same_hits_under_other_ids(tmp_path, name):
    write_log(LOG, tmp_path / name)
    replay = read_trace(tmp_path / name)
    assert ideal_hit_tokens(replay) == 32 + 5
    assert replay.prefixes[0][:8] != LOG.trace.prefixes[0][:8]
    assert (replay.input_tokens[1], replay.output_tokens[1]) == (900_000, 11)


def test_the_same_log_gives_the_same_bytes(tmp_path, monkeypatch):
    write_log(LOG, tmp_path / "a.csv.gz")
    monkeypatch.setattr(time, "time", lambda: 2e9)
    write_log(LOG, tmp_path / "b.csv.gz")
    assert (tmp_path / "a.csv.gz").read_bytes() == (tmp_path / "b.csv.gz").read_bytes()


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_last_line_torn_anywhere_costs_only_itself(tmp_path, name):
    write_log(
        dataclasses.replace(LOG, trace=dataclasses.replace(LOG.trace, model=["é, x"] * 4)), tmp_path / name
    )
    whole = (tmp_path / name).read_bytes()
    for end in range(whole.rindex(b"\n", 0, -1) + 2, len(whole) - 1):
        (tmp_path / name).write_bytes(whole[:end])
        log = read_log(tmp_path / name)
        assert log.input_tokens.tolist() == [40, 900_000, 33]
        assert "cut short" in log.trace.notes[0]


def test_rows_written_as_they_finish_are_sorted_with_their_outcomes(saved):
    rows = "1715558342.5,2,2,0.25,aborted\n1715558340.1,1,1,9,ok\n"
    log = read_log(saved("arrival_s,input_tokens,output_tokens,e2e_s,status\n" + rows))
    assert (log.arrival_s.tolist(), log.e2e_s.tolist(), log.status.tolist()) == (
        [0, 2.4],
        [9, 0.25],
        [OK, ABORTED],
    )
    assert (np.isnan(log.ttft_s).all(), log.replica) == (True, None)


def test_a_newer_version_is_refused(saved):
    with pytest.raises(InputError, match="version 2"):
        read_trace(saved([{"arrival_s": 0, "tokens_in": 1, "log_version": 2}]))


def test_a_trace_without_outcomes_is_no_log(tmp_path):
    write_trace(LOG.trace, tmp_path / "t.csv")
    assert read_trace(tmp_path / "t.csv").output_tokens.tolist() == [7, 11, 3, 2]
    with pytest.raises(InputError, match="not a request log"):
        read_log(tmp_path / "t.csv")


def test_an_extension_that_we_do_not_write_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.jsonl"):
        write_log(LOG, tmp_path / "log.parquet")
