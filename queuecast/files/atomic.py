"""Writing a file so that it is either whole or as it was before."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from queuecast.files.errors import InputError
from queuecast.files.paths import expanded


@contextmanager
def atomic_write(path: str | Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes the place of `path` if the block ends well. Text is UTF-8, with line ends as written.

    A pipe or a device, which cannot be replaced, is written to directly.
    """
    check_writable(path)
    given = expanded(path)
    try:
        if _is_stream(given):
            with _open(given, "w", binary) as file:
                yield file
            return
        target = given.resolve()  # A link stays a link.
        draft = target.with_name(f".queuecast-{os.urandom(6).hex()}.tmp")
        try:
            with _open(draft, "x", binary) as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error.strerror or str(error)) from None


def check_writable(path: str | Path) -> None:
    """Fail now, not after a long run, if `path` cannot be written. Nothing is created."""
    given = expanded(path)
    try:
        if given.is_dir():
            raise cannot_write(path, "it is a folder; give a file's name")
        if given.exists() and not os.access(given, os.W_OK):
            raise cannot_write(path, "it is read-only")
        if _is_stream(given):
            return
        folder = given.resolve().parent
        if not folder.is_dir():
            raise cannot_write(path, f"there is no folder {folder}; create it first")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise cannot_write(path, f"the folder {folder} is read-only")
    except OSError as error:
        raise cannot_write(path, error.strerror or str(error)) from None


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _open(path: Path, mode: str, binary: bool) -> IO[Any]:
    return path.open(mode + "b") if binary else path.open(mode, encoding="utf-8", newline="")


def cannot_write(path: str | Path, why: str) -> InputError:
    return InputError(f"Cannot write {path}: {why}.")
