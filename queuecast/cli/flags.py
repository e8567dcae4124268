"""A flag for each setting of a scenario, made from the Scenario type so that the two cannot drift apart."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from cyclopts import Group, Parameter

from queuecast.cli.options import COLUMNS_HELP, flag_name, parse_columns
from queuecast.files.errors import InputError
from queuecast.hardware.settings import EngineSettings
from queuecast.scenario.scenario import Scenario

_SECTIONS = {
    "trace": "Traffic",
    "model": "Fleet",
    "prefill_replicas": "Prefill and decode pools",
    "policy": "Scheduling",
    "max_in_flight": "Admission",
    "slo_ttft_ms": "Results",
}
"""The headings of --help, by the first field under each."""
_ENGINE = "Engine (by default, as vLLM would choose)"
_IN_THOUSANDS = ("kv_tokens", "kv_cache_bytes", "max_model_len")
_METAVARS = {bool: "[true|false]", int: "N", float: "X"}
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class _Flag:
    kinds: frozenset[type]
    help: str
    section: str


def _read_flags() -> dict[str, _Flag]:
    flags, section = {}, _ENGINE
    for field in msgspec.structs.fields(Scenario):
        section = _SECTIONS.get(field.name, section)
        parts = _parts(field.type)
        described = [
            part.description for part in parts if isinstance(part, msgspec.Meta) and part.description
        ]
        if described:
            default = "" if field.default in (None, "") else f" [default: {field.default}]"
            kinds = frozenset(part for part in parts if isinstance(part, type))
            in_engine = field.name in EngineSettings.__struct_fields__ and field.name != "tp"
            flags[field.name] = _Flag(
                kinds,
                described[0] + default,
                _ENGINE if in_engine else "Fleet" if field.name == "tp" else section,
            )
    flags["columns"] = _Flag(frozenset([dict]), COLUMNS_HELP, "Traffic")
    return flags


def _parts(annotation: Any) -> list[Any]:
    if get_origin(annotation) in (None, Literal, dict):
        return [annotation]
    return [part for argument in get_args(annotation) for part in _parts(argument)]


_FLAGS = _read_flags()


def with_scenario_flags(command: Callable[..., None], argv: list[str]) -> Callable[..., None]:
    """The command with a text flag for each setting in place of its `**flags`.

    Cyclopts takes over a millisecond for each, so it sees them all only if it has to list or suggest some.
    """
    order = [*_SECTIONS.values(), _ENGINE]
    groups = {title: Group(title, sort_key=place) for place, title in enumerate(order)}
    own = list(inspect.signature(command).parameters.values())[:-1]
    typed = {flag_name(word) for word in argv if word.startswith("-")}
    complete = not typed <= {*_FLAGS, *(parameter.name for parameter in own)}
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                str | None,
                Parameter(
                    help=flag.help,
                    metavar=next((text for kind, text in _METAVARS.items() if kind in flag.kinds), "TEXT"),
                    group=groups[flag.section],
                    allow_leading_hyphen=name == "vllm_args",
                ),
            ],
        )
        for name, flag in _FLAGS.items()
        if complete or name in typed
    ]

    def flagged(*args: object, **kwargs: object) -> None:
        command(*args, **kwargs)

    flagged.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    flagged.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return flagged


def spell_out_switches(argv: list[str]) -> list[str]:
    """Read `--prefix-cache` and `--no-prefix-cache` as true and false. Switches take values so that they sweep."""
    spelt = []
    for before, word, after in zip(["", *argv], argv, [*argv[1:], ""], strict=False):
        name = word.removeprefix("--").removeprefix("no-")
        flag = (
            _FLAGS.get(name.replace("-", "_")) if word.startswith("--") and before != "--vllm-args" else None
        )
        if flag and bool in flag.kinds and after.lower().split(",")[0] not in _TRUTHS:
            word = f"--{name}={not word.startswith('--no-')}"
        spelt.append(word)
    return spelt


def read_settings(flags: Mapping[str, str | None], *, sweeps: bool) -> dict[str, object]:
    """The flags' text as values. With `sweeps`, a comma list becomes a list."""
    settings: dict[str, object] = {}
    for name, text in flags.items():
        if text is None:
            continue
        if name == "columns":
            settings[name] = parse_columns(text)
            continue
        values = [_value(part, _FLAGS[name].kinds) for part in (_split(name, text) if sweeps else [text])]
        settings[name] = values if len(values) > 1 else values[0]
    return settings


def _split(name: str, text: str) -> list[str]:
    if name == "vllm_args":
        return re.split(r",\s*(?=-|vllm )", text)
    if name in ("trace", "model") and Path(text).exists():
        return [text]
    if name in _IN_THOUSANDS and re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        raise InputError(
            f"{name} is {text}, which could be one number or a list. Write {text.replace(',', '')}."
        )
    if int in _FLAGS[name].kinds and re.search(r",0\d", text):
        raise InputError(f"{name} is {text}. Commas make a list, so write numbers without them.")
    return [part.strip() for part in text.split(",")]


def _value(text: str, kinds: frozenset[type]) -> object:
    """Text that is not what the field takes is left as it is, for the scenario's own check to explain."""
    if type(None) in kinds and text.lower() == "none":
        return None
    if bool in kinds:
        return _TRUTHS.get(text.lower(), text)
    if kinds & {int, float}:
        try:
            return int(text)
        except ValueError:
            try:
                number = float(text)
            except ValueError:
                return text
            return int(number) if number.is_integer() else number
    return text
