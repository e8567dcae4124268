"""Options that several commands have."""

from typing import Annotated

from cyclopts import Parameter

Json = Annotated[bool, Parameter(help="Print one JSON object and nothing else.", show_default=False)]
ScenarioFile = Annotated[str | None, Parameter(help="A scenario file (TOML). Flags override its fields.")]
Jobs = Annotated[int | None, Parameter(help="Processes to run at once; by default one for each core.")]
Ray = Annotated[str | None, Parameter(help="Run on a Ray cluster: its address, auto or local.")]
Report = Annotated[str | None, Parameter(help="Save the answer and its charts, as one .html file.")]
