"""A scenario from a file, with settings laid over it."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import msgspec

from queuecast.files.documents import check_version, convert, read_toml
from queuecast.hardware.profile_file import DATASHEET
from queuecast.scenario.scenario import FORMAT_VERSION, Scenario

Source = str | PathLike[str] | None

_DISPLACED = {
    "trace": ("synthetic",),
    "synthetic": ("trace", "columns"),
    "clients": ("rate", "speedup", "arrivals"),
    "rate": ("clients", "speedup"),
    "speedup": ("clients",),
    "arrivals": ("clients",),
}
"""Setting one of these takes the place of the file's other ways to say the same thing."""


def load_scenario(source: Source, settings: Mapping[str, object]) -> Scenario:
    """Every way in ends here, so a Scenario that the simulator gets has been checked."""
    fields = {} if source is None else _plain(_read(Path(source)))
    for name, value in settings.items():
        if value is not None:
            for displaced in _DISPLACED.get(name, ()):
                fields.pop(displaced, None)
    return convert(fields | _plain(dict(settings)), Scenario, "")


def _read(path: Path) -> Scenario:
    document = read_toml(path)
    check_version(document.get("version"), FORMAT_VERSION, str(path))
    scenario = convert(document, Scenario, str(path))
    # Paths count from the file's folder. A model or a policy may also be a name that is no path.
    beside = {}
    if scenario.trace is not None:
        beside["trace"] = str(path.parent / Path(scenario.trace).expanduser())
    if scenario.model is not None and (path.parent / scenario.model).exists():
        beside["model"] = str(path.parent / scenario.model)
    if scenario.profile not in (None, DATASHEET):
        beside["profile"] = str(path.parent / Path(scenario.profile or "").expanduser())
    if ".py:" in scenario.policy:
        beside["policy"] = str(path.parent / scenario.policy)
    return msgspec.structs.replace(scenario, **beside)


def _plain(value: object) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(value, enc_hook=_plain_value)
    return fields


def _plain_value(value: Any) -> object:
    if isinstance(value, PathLike):
        return fspath(value)
    return (
        value.item() if hasattr(value, "item") else repr(value)
    )  # NumPy's numbers; the rest is refused later.
