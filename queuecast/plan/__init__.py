"""The highest rate of a fleet, and the cheapest fleet for some traffic, both checked by simulation."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Importing this package binds `queuecast.plan` to it, so it has to stand for the function too."""

    def __call__(self, *scenario: Any, **options: Any) -> object:
        from queuecast.plan.api import plan

        return plan(*scenario, **options)


sys.modules[__name__].__class__ = _Callable
