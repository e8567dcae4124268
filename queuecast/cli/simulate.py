"""`queuecast simulate`."""

from typing import Annotated

from cyclopts import Parameter

from queuecast.cli.flags import read_settings
from queuecast.cli.options import Json, ScenarioFile, check_log_path
from queuecast.cli.output import print_json, progress_bar
from queuecast.scenario.load import load_scenario


def simulate(
    scenario: ScenarioFile = None,
    /,
    *,
    requests_out: Annotated[str | None, Parameter(help="Save every request, as .csv or .jsonl.")] = None,
    json: Json = False,
    **flags: str | None,
) -> None:
    from queuecast.sim.runs import run_scenarios

    settings = load_scenario(scenario, read_settings(flags, sweeps=False))
    if requests_out is not None:
        check_log_path(requests_out, [settings])
    with progress_bar("Simulating") as progress:
        (result,) = run_scenarios([settings], progress)
    if requests_out is not None:
        result.write_requests(requests_out)
    if json:
        print_json(result.to_dict())
    else:
        from queuecast.cli.report import print_result

        print_result(result)
