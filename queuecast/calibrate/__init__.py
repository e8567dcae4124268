"""Measured runs in, a profile out; and any profile's predictions beside the runs."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Importing this package binds `queuecast.calibrate` to it, so it has to stand for the function too."""

    def __call__(self, *runs: Any, **options: Any) -> object:
        from queuecast.calibrate.api import calibrate

        return calibrate(*runs, **options)


sys.modules[__name__].__class__ = _Callable
