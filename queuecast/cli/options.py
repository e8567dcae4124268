"""Options that several commands have."""

from typing import Annotated

from cyclopts import Parameter

Json = Annotated[bool, Parameter(help="Print one JSON object and nothing else.", show_default=False)]
ScenarioFile = Annotated[str | None, Parameter(help="A scenario file (TOML). Flags override its fields.")]
