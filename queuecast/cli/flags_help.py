"""Describes a command that takes a scenario's flags to Cyclopts, which prints its --help."""

import inspect
from collections.abc import Callable
from typing import Annotated

from cyclopts import Group, Parameter

from queuecast.cli.flags import FLAGS, SECTIONS
from queuecast.cli.options import Json, ScenarioFile

_METAVARS = {bool: "[true|false]", int: "N", float: "X"}


def _described(requests_out_help: str) -> Callable[..., None]:
    def command(scenario: ScenarioFile = None, /, *, json: Json = False) -> None: ...

    groups = {title: Group(title, sort_key=place) for place, title in enumerate(SECTIONS)}
    flags = {"requests_out": Parameter(help=requests_out_help, metavar="FILE")} | {
        name: Parameter(
            help=flag.help,
            metavar=next((text for kind, text in _METAVARS.items() if kind in flag.kinds), "TEXT"),
            group=groups[flag.section],
        )
        for name, flag in FLAGS.items()
    }
    added = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, flag]
        )
        for name, flag in flags.items()
    ]
    parameters = [*inspect.signature(command).parameters.values(), *added]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


simulate = _described("Save every request, as .csv or .jsonl.")
compare = _described("Save each run's requests: log.csv becomes log-1.csv, log-2.csv and so on.")
