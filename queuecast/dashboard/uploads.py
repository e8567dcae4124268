"""The files that one visitor has uploaded, in a folder that goes when the visitor does."""

import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from weakref import finalize

from queuecast.files.errors import InputError

MAX_UPLOAD_MB = 500
MAX_KEPT_MB = 4_000
MAX_FILES = 2_000
_MOST_FOLDERS = 4
_NAME_BYTES = 120


class Uploads:
    """Each upload has a folder named for its content, so a path always means the same bytes."""

    def __init__(self) -> None:
        self._root = Path(mkdtemp(prefix="queuecast-")).resolve()
        finalize(self, rmtree, self._root, ignore_errors=True)
        self._paths: list[str] = []
        self._bytes = 0

    def save(self, name: str, content: bytes) -> str:
        return self.save_together([(_parts(name)[-1], content)])[0]

    def save_together(self, files: Sequence[tuple[str, bytes]]) -> list[str]:
        """Names may have folders in them. Returns the files and folders at the top."""
        if len(files) > MAX_FILES:
            raise InputError(f"That is {len(files):,} files; the limit is {MAX_FILES:,}.")
        digest = sha256(repr([(name, sha256(content).digest()) for name, content in files]).encode())
        folder = self._root / digest.hexdigest()[:16] / "uploaded"
        tops = list(dict.fromkeys(str(folder / _parts(name)[0]) for name, _ in files))
        if not self.holds(tops[0]):
            self._write(folder, files)
        self._paths = [path for path in self._paths if path not in tops] + tops
        return tops

    def holds(self, path: str) -> bool:
        return path in self._paths

    def named(self, name: str) -> str | None:
        """The latest upload that has the last part of this name."""
        return next((path for path in reversed(self._paths) if Path(path).name == _parts(name)[-1]), None)

    def by_name(self, text: str) -> str:
        """With each upload's path cut down to its name, as on the user's own machine."""
        return re.sub(rf"{re.escape(str(self._root))}[/\\][0-9a-f]{{16}}[/\\]uploaded[/\\]", "", text)

    def _write(self, folder: Path, files: Sequence[tuple[str, bytes]]) -> None:
        size = sum(len(content) for _, content in files)
        if self._bytes + size > MAX_KEPT_MB << 20:
            raise InputError(
                f"The uploads of one visit may take {MAX_KEPT_MB:,} MiB. Reload the page to start again."
            )
        self._bytes += size
        for name, content in files:
            path = folder.joinpath(*_parts(name))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            except OSError as error:
                raise InputError(f"Cannot keep {path.name}: {error.strerror}.") from None


def _parts(name: str) -> list[str]:
    """None of them can climb out of a folder, hide, or pass for a flag."""
    parts = (
        "".join(c if c.isprintable() and c != ":" else "_" for c in part) for part in re.split(r"[/\\]", name)
    )
    short = (part.encode()[-_NAME_BYTES:].decode(errors="ignore").lstrip(".-~ ") for part in parts)
    return [part for part in short if part][-_MOST_FOLDERS:] or ["upload"]
