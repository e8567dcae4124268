"""`queuecast validate`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from queuecast.cli.accuracy_report import check_plot_path, print_validation, save_plot
from queuecast.cli.options import Jobs, Json, Ray
from queuecast.cli.output import print_json, progress_bar
from queuecast.cli.server_flags import Plot, Runs, ServerFlags


def validate(
    *runs: Runs,
    profile: Annotated[
        str | None, Parameter(help="A file from `calibrate`. By default the shipped one.")
    ] = None,
    plot: Plot = None,
    json: Json = False,
    jobs: Jobs = None,
    ray: Ray = None,
    server: ServerFlags | None = None,
) -> None:
    from queuecast.calibrate import api

    check_plot_path(plot)
    with progress_bar("Replaying") as progress:
        validation = api.validate(
            *runs, profile=profile, progress=progress, jobs=jobs, ray=ray, **asdict(server or ServerFlags())
        )
    save_plot(plot, validation.points)
    if json:
        print_json(validation.to_dict())
    else:
        print_validation(validation)
