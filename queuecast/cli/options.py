"""Options that several commands have."""

from typing import Annotated

from cyclopts import Parameter

from queuecast.cli.shared_flags import JOBS_HELP, RAY_HELP, REPORT_HELP

Json = Annotated[bool, Parameter(help="Print one JSON object and nothing else.", show_default=False)]
ScenarioFile = Annotated[str | None, Parameter(help="A scenario file (TOML). Flags override its fields.")]
Jobs = Annotated[int | None, Parameter(help=JOBS_HELP)]
Ray = Annotated[str | None, Parameter(help=RAY_HELP)]
Report = Annotated[str | None, Parameter(help=REPORT_HELP)]
