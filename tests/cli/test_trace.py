def test_info_reads_a_file_through_a_column_mapping(cli, tmp_path):
    path = tmp_path / "[bold]own.csv"
    path.write_text("when,asked,got\n10,100,5\n14,300,7\n")
    words = ["trace", "info", path, "--columns", "arrival_s=when,input_tokens=asked,output_tokens=got"]
    info = cli(*words, "--json")
    assert [info[key] for key in ("requests", "input_tokens", "output_tokens", "span_s")] == [2, 400, 12, 4]
    assert "[bold]own.csv" in cli(*words)
    assert "OURS=THEIRS" in cli("trace", "info", path, "--columns", "when", fails=True)


def test_a_trace_made_from_real_scrapes_simulates(cli, shared, tmp_path):
    scrapes = [shared / f"data/vllm/metrics_{name}.txt" for name in ("idle", "loaded")]
    out = tmp_path / "made.csv"
    cli("trace", "from-metrics", *scrapes, "--interval-s", 60, "--requests", 100, "--out", out)
    assert cli("simulate", "--trace", out, "--json")["completed"] == 100
