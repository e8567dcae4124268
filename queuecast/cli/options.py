"""Options that several commands have."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from queuecast.files.errors import InputError, shown

if TYPE_CHECKING:
    from queuecast.scenario.scenario import Scenario

COLUMNS_HELP = (
    "For a trace in a format of your own: input_tokens=THEIRS,output_tokens=THEIRS,arrival_s=THEIRS."
)

Json = Annotated[bool, Parameter(help="Print one JSON object and nothing else.", show_default=False)]
ScenarioFile = Annotated[str | None, Parameter(help="A scenario file (TOML). Flags override its fields.")]


def parse_columns(text: str | None) -> dict[str, str]:
    columns = {}
    for pair in text.split(",") if text else ():
        ours, equals, theirs = pair.partition("=")
        if not equals:
            raise InputError(
                f"--columns has {shown(pair)}; expected OURS=THEIRS, as in input_tokens=prompt_len."
            )
        columns[ours.strip()] = theirs.strip()
    return columns


def flag_name(word: str) -> str:
    """The parameter that a word such as `--max-seqs=8` sets."""
    return word.removeprefix("--").partition("=")[0].replace("-", "_")


def check_log_path(path: str | Path, scenarios: Iterable["Scenario"]) -> None:
    """Fail before the run if the request log cannot go there, or would take the place of the run's own trace."""
    from queuecast.files.table_writer import check_table_path

    check_table_path(path)
    for trace in {scenario.trace for scenario in scenarios if scenario.trace}:
        if Path(path).expanduser().resolve() == Path(trace).expanduser().resolve():
            raise InputError(f"--requests-out would overwrite the trace {trace}. Give it another name.")
