"""Results kept under $XDG_CACHE_HOME/queuecast. Nothing here is needed: all can be worked out again."""

import os
import pickle
import time
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path

import msgspec

from queuecast.files.atomic import atomic_write
from queuecast.files.errors import InputError
from queuecast.files.paths import expanded

_STALE_S = 30 * 86_400


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "queuecast", name)


class Cache:
    """Values by a key that says all that they depend on. This package's own code is part of every key.

    A folder that cannot be written, or a damaged file, only makes for a miss.
    """

    def __init__(self, name: str) -> None:
        self._folder = cache_folder(name)
        self._opened = False

    def path(self, key: object) -> Path:
        encoded = msgspec.json.encode((_code(), key), order="deterministic", enc_hook=repr)
        return self._folder / blake2b(encoded, digest_size=20).hexdigest()

    def read(self, path: Path) -> object:
        """Raises KeyError on a miss. Only the user's own files are read, since a pickle can run code."""
        try:
            with path.open("rb") as file:
                if not hasattr(os, "getuid") or os.fstat(file.fileno()).st_uid == os.getuid():
                    return pickle.load(file)
        except Exception:  # A damaged pickle may raise anything.
            pass
        raise KeyError(path.name)

    def write(self, path: Path, value: object) -> None:
        with suppress(OSError, InputError):
            self._open()
            with atomic_write(path, binary=True) as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def _open(self) -> None:
        if not self._opened:
            self._opened = True
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in self._folder.iterdir():
                if path.stat().st_mtime < time.time() - _STALE_S:
                    path.unlink()


def stamp(name: str | Path | None) -> list[tuple[str, int, int]]:
    """A key that changes when a file does, or any file under a folder. Empty for what is no path."""
    if not name:
        return []
    path = expanded(name).resolve()
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(str(each), (stat := each.stat()).st_size, stat.st_mtime_ns) for each in files if each.is_file()]


@cache
def _code() -> str:
    digest = blake2b(digest_size=20)
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".json"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
