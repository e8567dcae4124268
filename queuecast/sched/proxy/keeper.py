"""Keeps what the proxy's predictor has learned across restarts. Trouble with the file never stops the traffic."""

import logging
import os
import re
import sys
import threading
from pathlib import Path
from typing import IO
from zlib import crc32

from queuecast.files.errors import InputError
from queuecast.policies.prediction.learned import Learned
from queuecast.policies.prediction.weights import Weights
from queuecast.scenario.proxy import ProxySettings
from queuecast.scenario.state_file import read_state, write_state

_log = logging.getLogger(__name__)


def state_path(settings: ProxySettings) -> Path | None:
    """By default a proxy is known by where it listens or, if that is left to chance, by its backends."""
    if isinstance(settings.state, str):
        return Path(settings.state)
    if not settings.state:
        return None
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:
        _log.warning("There is no home folder, so what the predictor learns is not kept. Give --state FILE.")
        return None
    backends = crc32(ascii(sorted(entry.url for entry in settings.backends)).encode())
    name = re.sub(r"[^\w.-]", "_", f"{settings.host}-{settings.port or f'{backends:08x}'}")
    return cache / "queuecast" / "proxy" / f"{name}.state"


class Keeper:
    """Its methods block, so they run in threads. Of several proxies with one file, only the first writes it."""

    def __init__(self, path: Path, weights: Weights) -> None:
        self.path = path
        self.predictor = self._restore(weights)
        self._saved = self.predictor.answers
        self._claim: IO[bytes] | None = None
        self._saving = threading.Lock()
        self._closed = False
        self._failing = False

    @property
    def has_news(self) -> bool:
        return self.predictor.answers != self._saved

    def save(self) -> None:
        with self._saving:
            if self._closed or not self.has_news:
                return
            answers = self.predictor.answers
            try:
                self._take_claim()
                write_state(self.predictor, self.path)
            except (OSError, InputError) as error:
                if not self._failing:
                    why = "Another proxy is using it." if isinstance(error, BlockingIOError) else error
                    _log.warning("What the predictor learns is not being saved in %s: %s", self.path, why)
                self._failing = True
            else:
                self._saved, self._failing = answers, False

    def close(self) -> None:
        self.save()
        with self._saving:
            self._closed = True
            if self._claim is not None:
                self._claim.close()

    def _take_claim(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._claim is None:
            self._claim = Path(f"{self.path}.lock").open("ab")  # noqa: SIM115
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _restore(self, weights: Weights) -> Learned:
        try:
            predictor = read_state(self.path, weights)
        except FileNotFoundError:
            pass
        except (OSError, InputError) as error:
            why = f"Cannot read {self.path}: {error.strerror}." if isinstance(error, OSError) else error
            _log.warning("%s %sThe predictor starts from its trained weights.", why, self._set_aside())
        else:
            answers = sum(each.answers for each in predictor.tenants.values())
            _log.info("The predictor goes on from %s answers, kept in %s.", f"{answers:,}", self.path)
            return predictor
        return Learned(weights)

    def _set_aside(self) -> str:
        try:
            return f"It is set aside as {self.path.replace(f'{self.path}.aside').name}. "
        except OSError:
            return ""
