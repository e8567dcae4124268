"""A scenario as the page runs it, and as the user can run it again."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tomli_w

from queuecast.dashboard.examples import Document
from queuecast.dashboard.guard import check_scenario
from queuecast.dashboard.uploads import Uploads
from queuecast.scenario.scenario import FORMAT_VERSION

FILE = "scenario.toml"


@dataclass(frozen=True, slots=True)
class Recipe:
    path: str
    """Of a scenario file on the server. Equal settings have equal paths."""
    text: str
    """The same for the user, with files by their names."""
    arguments: tuple[str, ...]
    """Flags where they can say it all, and otherwise the file's name."""
    names_uploads: bool

    def command(self, name: str, **flags: object) -> str:
        return shlex.join(["queuecast", name, *self.arguments, *flags_of(flags)])


def recipe_of(settings: Document, uploads: Uploads) -> Recipe:
    """Every scenario that a page runs comes through here, and so past the guard."""
    check_scenario(settings, uploads)
    given = {name: settings[name] for name in sorted(settings)}
    named = _by_name(given, uploads)
    as_flags = not any(isinstance(value, dict | list) or "," in str(value) for value in named.values())
    return Recipe(
        uploads.save(".settings.toml", tomli_w.dumps(given).encode()),
        tomli_w.dumps({"version": FORMAT_VERSION, **named}),
        tuple(flags_of(named)) if as_flags else (FILE,),
        named != given,
    )


def flags_of(settings: Mapping[str, object]) -> Iterator[str]:
    for name, value in settings.items():
        if value is not None:
            flag, text = f"--{name.replace('_', '-')}", _text(value)
            yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    if isinstance(value, dict):
        return ",".join(f"{key}={each}" for key, each in value.items())
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    return str(value)


def _by_name(value: Any, uploads: Uploads) -> Any:
    if isinstance(value, dict):
        return {key: _by_name(each, uploads) for key, each in value.items()}
    if isinstance(value, list):
        return [_by_name(each, uploads) for each in value]
    return uploads.by_name(value) if isinstance(value, str) else value
