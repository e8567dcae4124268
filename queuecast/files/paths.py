"""Paths as people type them."""

import os
from pathlib import Path

from queuecast.files.errors import InputError, shown


def expanded(path: str | Path) -> Path:
    """With ~ for the home folder. A name such as ~old.csv, which is no user's, stays as it is."""
    if "\0" in (text := os.fspath(path)):
        raise InputError(f"{shown(text)} is no file's name.")
    return Path(os.path.expanduser(text))  # noqa: PTH111
