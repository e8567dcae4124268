"""Describes a command that takes a scenario's flags to Cyclopts, which prints its --help."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated

from cyclopts import Group, Parameter

from queuecast.cli.flags import COMPARE_FLAGS, FLAGS, SECTIONS, SIMULATE_FLAGS, Flag, spelt, what_if_flags
from queuecast.cli.options import Json, ScenarioFile

_METAVARS = {bool: "[true|false]", int: "N", float: "X"}


def described(own: Mapping[str, Flag], settings: Mapping[str, Flag]) -> Callable[..., None]:
    def command(scenario: ScenarioFile = None, /, *, json: Json = False) -> None: ...

    groups = {title: Group(title, sort_key=place) for place, title in enumerate(SECTIONS)}
    flags = {
        name.replace(".", "_"): Parameter(
            name=spelt(name),
            help=flag.help,
            metavar=flag.metavar
            or next((text for kind, text in _METAVARS.items() if kind in flag.kinds), "TEXT"),
            group=groups.get(flag.section, flag.section),
        )
        for name, flag in {**own, **settings, **own}.items()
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


simulate = described(SIMULATE_FLAGS, FLAGS | what_if_flags())
compare = described(COMPARE_FLAGS, FLAGS | what_if_flags())
