"""`queuecast compare`."""

from pathlib import Path

from queuecast.cli.flags import COMPARE_FLAGS, read_line
from queuecast.cli.output import print_json
from queuecast.cli.running import check_log_path, run_and_log
from queuecast.sim.api import sweep


def run(words: list[str]) -> None:
    line = read_line(words, sweeps=True, own=COMPARE_FLAGS)
    scenarios, logs = sweep(line.scenario, line.settings), []
    if (log := line.options.get("requests_out")) is not None:
        check_log_path(log, scenarios)
        logs = [_numbered(log, number + 1) for number in range(len(scenarios))]
    results = run_and_log(scenarios, logs)
    if line.json:
        print_json({"runs": [result.to_dict() for result in results]})
    else:
        from queuecast.cli.comparison import print_comparison

        print_comparison(scenarios, results)


def _numbered(name: str, number: int) -> Path:
    path = Path(name)
    stem, dot, suffixes = path.name.partition(".")
    return path.parent / f"{stem}-{number}{dot}{suffixes}"
