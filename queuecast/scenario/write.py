"""A scenario as the text of a file."""

from typing import Any

import msgspec

from queuecast.files.paths import exists, expanded
from queuecast.hardware.profile_file import DATASHEET
from queuecast.scenario.scenario import Scenario

_FILES = ("trace", "profile", "predictor_weights")


def as_toml(scenario: Scenario) -> str:
    """Only what differs from the defaults. Paths are absolute, so that the file may be saved anywhere."""
    import tomli_w

    document = {"version": scenario.version, **_given(scenario)}
    for table in (document, *document.get("fleet", ())):
        for name in (*_FILES, "model", "policy", "within"):
            if name in table and _is_path(name, table[name]):
                table[name] = _absolute(table[name])
    pools = document.pop("fleet", ())  # As tables of their own, however short they are.
    return "\n".join([tomli_w.dumps(document), *(f"[[fleet]]\n{tomli_w.dumps(pool)}" for pool in pools)])


def _given(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        return ({config.tag_field: config.tag} if config.tag_field else {}) | {
            field.encode_name: _given(own)
            for field in msgspec.structs.fields(value)
            if (own := getattr(value, field.name)) is not None and own != _default(field)
        }
    if isinstance(value, dict):
        return {key: _given(each) for key, each in value.items()}
    return [_given(each) for each in value] if isinstance(value, list | tuple) else value


def _default(field: msgspec.structs.FieldInfo) -> object:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _is_path(name: str, text: str) -> bool:
    if name in _FILES:
        return (name, text) != ("profile", DATASHEET)
    return exists(text) if name == "model" else ".py:" in text


def _absolute(text: str) -> str:
    return str(expanded(text).resolve())
