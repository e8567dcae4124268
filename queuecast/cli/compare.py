"""`queuecast compare`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from queuecast.cli.flags import read_settings
from queuecast.cli.options import Json, ScenarioFile, check_log_path
from queuecast.cli.output import print_json, progress_bar


def compare(
    scenario: ScenarioFile = None,
    /,
    *,
    requests_out: Annotated[
        str | None,
        Parameter(help="Save each run's requests: log.csv becomes log-1.csv, log-2.csv and so on."),
    ] = None,
    json: Json = False,
    **flags: str | None,
) -> None:
    from queuecast.sim.api import sweep
    from queuecast.sim.runs import run_scenarios

    scenarios = sweep(scenario, read_settings(flags, sweeps=True))
    logs = [] if requests_out is None else [_numbered(requests_out, n + 1) for n in range(len(scenarios))]
    for log in filter(None, (requests_out, *logs)):
        check_log_path(log, scenarios)
    with progress_bar("Simulating") as progress:
        results = run_scenarios(scenarios, progress)
    for result, log in zip(results, logs, strict=False):
        result.write_requests(log)
    if json:
        print_json({"runs": [result.to_dict() for result in results]})
    else:
        from queuecast.cli.comparison import print_comparison

        print_comparison(scenarios, results)


def _numbered(name: str, number: int) -> Path:
    path = Path(name)
    stem, dot, suffixes = path.name.partition(".")
    return path.parent / f"{stem}-{number}{dot}{suffixes}"
