"""Whatever text a log is given, it reads back as it was, and no spreadsheet finds a formula in it."""

import csv
import io
import unicodedata

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from queuecast.sched.proxy.log import LogFile, Row
from queuecast.traces.log import RequestLog, read_log, write_log
from queuecast.traces.trace import Trace
from tests.fuzz.cases import rounds

_PARTS = [*"=+-@\uff1d'\",;|\t\r\n #\0\x1a\x85\ufeff\u00a0a1", "1,5", "1.234", "Total", "null", "arrival_s"]
TEXTS = st.lists(st.sampled_from(_PARTS), max_size=6).map("".join) | st.text(max_size=5)
ROWS = st.lists(
    st.tuples(TEXTS, TEXTS, st.integers(0, 10**7).map(lambda ms: ms / 1e3)), min_size=1, max_size=4
)


def by_simulator_or_bench(path, rows):
    tenants, prompts, times_s = (list(column) for column in zip(*rows, strict=True))
    ones, times_s = np.ones(len(rows), np.int64), np.array(times_s)
    trace = Trace("t", ones, ones, np.arange(len(rows)) * 1.0, tenant=tenants, session=prompts)
    write_log(RequestLog(trace, np.zeros(len(rows), np.int8), times_s, times_s, times_s), path)
    return "session"


def by_proxy(path, rows):
    path.unlink(missing_ok=True)
    log = LogFile(str(path), 2**20, 2)
    for number, (tenant, prompt, ttft_s) in enumerate(rows):
        counts = {"input_tokens": 1, "output_tokens": 1}
        log.append(
            Row(arrival_s=1.7e9 + number, ttft_s=ttft_s, status="ok", tenant=tenant, prompt=prompt, **counts)
        )
    log.close()
    return "prompt"


@pytest.mark.parametrize("write", [by_simulator_or_bench, by_proxy])
@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@rounds(80)
@given(ROWS)
@example([("a;=1+1", "a\n@b\r\n'-c", 1.234), ("1,5", '\t"=1', 2.345)])
@example([("1,5", "none", 1.234)])
def test_a_log_reads_back_equal_and_holds_no_formula(tmp_path, write, name, rows):
    field = write(tmp_path / name, rows)
    log = read_log(tmp_path / name)
    columns = (each or [""] * len(rows) for each in (log.trace.tenant, getattr(log.trace, field)))
    assert list(zip(*columns, log.ttft_s.tolist(), strict=True)) == rows
    for separator in ",;\t" if name.endswith(".csv") else "":
        sheet = csv.reader(
            io.StringIO((tmp_path / name).read_bytes().decode(), newline=""), delimiter=separator
        )
        starts = {unicodedata.normalize("NFKC", cell.lstrip(" ")[:1]) for row in sheet for cell in row}
        assert starts.isdisjoint("=+-@")
