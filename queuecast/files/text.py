"""The bytes and the text of a file, however it was compressed or encoded."""

import codecs
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from queuecast.files.errors import InputError, shown
from queuecast.files.paths import expanded

MIB = 2**20
TEXT_LIMIT_BYTES = 64 * MIB
LINE_LIMIT_CHARS = 128 * MIB
BLOCK_BYTES = MIB

# Real tables shrink 3 to 100 times, and a bomb a thousand times. Small files may shrink as they like.
MAX_INFLATION = 250
FREE_INFLATION_BYTES = 16 * MIB
_SLICE_BYTES = 4096  # zlib copies what it has not used yet, at the end of each of a file's members.

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's mark, with which it begins.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with git lfs pull",
}
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_text(path: str | Path, *, limit_bytes: int = TEXT_LIMIT_BYTES) -> str:
    """The whole text, with every line ending in \\n. The limit counts bytes after decompression."""
    return text_in(read_blocks(path, limit_bytes), path)


def text_in(blocks: Iterator[bytes], path: str | Path) -> str:
    text = "".join(decode_blocks(blocks, path))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_blocks(path: str | Path, limit_bytes: int) -> Iterator[bytes]:
    """The content piece by piece, decompressed if it is gzip. It is read once, in order, so pipes work."""
    try:
        with expanded(path).open("rb") as file:
            first = file.read(BLOCK_BYTES)
            blocks: Iterable[bytes] = chain([first], iter(lambda: file.read(BLOCK_BYTES), b""))
            if first.startswith(b"\x1f\x8b"):
                blocks = _inflate(blocks, path)
            elif os.fstat(file.fileno()).st_size > limit_bytes:
                raise too_large(path, limit_bytes)
            size_bytes = 0
            for block in blocks:
                size_bytes += len(block)
                if size_bytes > limit_bytes:
                    raise too_large(path, limit_bytes)
                if block:
                    yield block
    except FileNotFoundError:
        if re.search(r"[\b\t\n\f\r]", str(path)):  # As "C:\temp\new.csv" has, in TOML.
            raise InputError(
                f"{shown(str(path))}: no such file. Put a path with backslashes in single quotes."
            ) from None
        raise InputError(f"{path}: no such file.{_nearest_file(Path(path))}") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; expected a file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def too_large(path: str | Path, limit_bytes: int) -> InputError:
    size = f"{limit_bytes // MIB:,} MiB" if limit_bytes >= MIB else f"{limit_bytes:,} bytes"
    return InputError(f"{path} holds more than {size}, the limit for this kind of file. Use a part of it.")


def is_bomb(packed_bytes: int, plain_bytes: int) -> bool:
    return plain_bytes > max(FREE_INFLATION_BYTES, MAX_INFLATION * packed_bytes)


def decode_blocks(blocks: Iterator[bytes], path: str | Path) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32 as the first bytes say. Bytes that are not UTF-8 are read as Windows-1252."""
    first = next(blocks, b"")
    encoding = _encoding(first, path)
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if "8" in encoding else "replace")
    for block in chain([first], blocks, [b""]):
        text = decoder.decode(block, final=not block)
        if not text.isascii() and _UNDECODED.search(text):
            text = text.translate(_WINDOWS_1252)
        yield text


def split_lines(texts: Iterable[str], path: str | Path) -> Iterator[list[str]]:
    """Whole lines with their endings (\\n, \\r\\n or \\r), many at a time."""
    from io import StringIO

    unfinished: list[str] = []
    waiting = ""  # A final \r waits for the next piece, which may begin with its \n.
    for piece in texts:
        text = waiting + piece
        waiting = "\r" if text.endswith("\r") else ""
        lines = StringIO(text.removesuffix(waiting), newline="").readlines()
        rest = lines.pop() if lines and not lines[-1].endswith(("\n", "\r")) else ""
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            yield lines
        unfinished.append(rest)
        if sum(map(len, unfinished)) > LINE_LIMIT_CHARS:
            raise InputError(
                f"{path} has a line of more than {LINE_LIMIT_CHARS // MIB} MiB. Write a row a line."
            )
    if last := "".join([*unfinished, waiting]):
        yield [last]


def _inflate(blocks: Iterable[bytes], path: str | Path) -> Iterator[bytes]:
    """Output is held back while it looks like a bomb's, so that nobody spends time on parsing one."""
    inflater = zlib.decompressobj(wbits=31)
    packed_bytes = plain_bytes = 0
    held = bytearray()
    for rest in (
        block[at : at + _SLICE_BYTES] for block in blocks for at in range(0, len(block), _SLICE_BYTES)
    ):
        while rest:
            if inflater.eof:  # Files joined with cat are one gzip file, and zeros may pad the last.
                if not (rest := rest.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(wbits=31)
            try:
                plain = inflater.decompress(rest, BLOCK_BYTES)
            except zlib.error:
                raise InputError(f"{path} is a damaged gzip file. Fetch or compress it again.") from None
            left = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed_bytes += len(rest) - len(left)
            plain_bytes += len(plain)
            if is_bomb(packed_bytes, plain_bytes):
                raise InputError(
                    f"{path} unpacks to more than {MAX_INFLATION} times its size, as a gzip bomb does. "
                    "If you trust it, unpack it first."
                )
            rest = left
            held += plain
            if len(held) >= BLOCK_BYTES and plain_bytes <= MAX_INFLATION * packed_bytes:
                yield bytes(held)
                held.clear()
    if not inflater.eof:
        raise InputError(f"{path} is a gzip file that was cut short. Fetch or compress it again.")
    yield bytes(held)


def _encoding(first: bytes, path: str | Path) -> str:
    for mark, encoding in _MARKS.items():
        if first.startswith(mark):
            return encoding
    for magic, what in _NOT_TEXT.items():
        if first.startswith(magic):
            raise InputError(f"{path} is {what}.")
    even, odd = first[0:256:2], first[1:256:2]
    if 0 not in even and 2 * odd.count(0) > len(odd):
        return "utf-16-le"
    if 0 not in odd and 2 * even.count(0) > len(even):
        return "utf-16-be"
    has_header = re.match(rb"[ -~]{20,}\r?\n", first)  # Then a NUL is in some cell's text.
    if not has_header and (first[:256].rstrip(b"\0").count(0) > 2 or first.startswith(b"\0")):
        raise InputError(f"{path} holds binary data; expected text.")
    return "utf-8-sig"


def _nearest_file(path: Path) -> str:
    from difflib import get_close_matches
    from itertools import islice

    try:
        names = [each.name for each in islice(path.parent.iterdir(), 2000)]
    except OSError:
        return ""
    near = get_close_matches(path.name, names, n=1, cutoff=0.75)
    return f" Did you mean {path.parent / near[0]}?" if near and near[0] != path.name else ""
