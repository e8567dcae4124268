"""Running scenarios for `simulate` and `compare`."""

from collections.abc import Sequence
from pathlib import Path

from queuecast.cli.output import progress_bar
from queuecast.files.errors import InputError
from queuecast.files.table_writer import check_table_path
from queuecast.scenario.scenario import Scenario
from queuecast.sim.result import Result
from queuecast.sim.runs import run_scenarios


def run_and_log(scenarios: list[Scenario], logs: Sequence[str | Path]) -> list[Result]:
    """`logs` has a path for each scenario's requests, or is empty."""
    for log in logs:
        check_log_path(log, scenarios)
    with progress_bar("Simulating") as progress:
        results = run_scenarios(scenarios, progress)
    for result, log in zip(results, logs, strict=False):
        result.write_requests(log)
    return results


def check_log_path(path: str | Path, scenarios: Sequence[Scenario]) -> None:
    """Fail before the run if the request log cannot go there, or would take the place of the run's own trace."""
    check_table_path(path)
    for trace in {scenario.trace for scenario in scenarios if scenario.trace}:
        if Path(path).expanduser().resolve() == Path(trace).expanduser().resolve():
            raise InputError(f"--requests-out would overwrite the trace {trace}. Give it another name.")
