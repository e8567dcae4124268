"""Block ids of prompts: reading them from a column, and making them unrelated to others."""

import re
import struct
from collections.abc import Iterable
from hashlib import blake2b
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from queuecast.files.column import Column
from queuecast.files.numbers import NO_VALUE
from queuecast.traces.trace import ID_BYTES, Ints

_decode_ints = msgspec.json.Decoder(list[int]).decode
_SEPARATORS = str.maketrans(dict.fromkeys("[](){},;|\"'", " "))
_LOST_BITS = re.compile(r"-?\d+\.\d+[eE]\+?\d+|-?\d{16,}\.0*|\.\.\.")
_BATCH_PROMPTS = 512


def read_prefixes(column: Column) -> list[bytes]:
    """Each cell's ids, packed. A cell is a list, with or without brackets, of whole numbers or any words."""
    for quick in _from_int_list, _from_hex:
        try:
            return list(map(quick, column.cells()))
        except (ValueError, RecursionError):
            pass
    prefixes = []
    for row, cell in enumerate(column.cells()):
        words = [] if cell.strip().lower() in NO_VALUE else cell.translate(_SEPARATORS).split()
        if "." in cell and any(map(_LOST_BITS.fullmatch, words)):
            raise column.error(
                row, "ids with all their digits", "Export them in full, as whole numbers or text."
            )
        prefixes.append(pack_ids([_as_id(word) for word in words]))
    return prefixes


def pack_ids(ids: list[int]) -> bytes:
    """A signed id is the same as the unsigned one with its bits. One of over 64 bits is hashed."""
    try:
        return struct.pack(f"{len(ids)}Q", *ids)
    except struct.error:
        return pack_ids([n % 2**64 if -(2**63) <= n < 2**64 else digest([b"%x" % n]) for n in ids])


def as_hex(prefix: bytes) -> str:
    return prefix.hex(" ", ID_BYTES)


def digest(parts: Iterable[bytes]) -> int:
    hasher = blake2b(digest_size=ID_BYTES)
    for part in parts:
        hasher.update(part)
    return int.from_bytes(hasher.digest())


def id_counts(prefixes: list[bytes]) -> Ints:
    return np.fromiter(map(len, prefixes), np.int64, len(prefixes)) // ID_BYTES


def blocks_in(tokens: Ints, block_tokens: int) -> Ints:
    """A last, partial block counts."""
    return -(-tokens // block_tokens)


def cut_to_prompts(prefixes: list[bytes], input_tokens: Ints, block_tokens: int) -> list[bytes]:
    sizes = (blocks_in(input_tokens, block_tokens) * ID_BYTES).tolist()
    return [prefix[:size] for prefix, size in zip(prefixes, sizes, strict=True)]


def split_ids(ids: NDArray[np.uint64], counts: Ints) -> list[bytes]:
    """The first counts[0] ids packed, then the next counts[1], and so on."""
    packed = ids.tobytes()
    return [packed[start:end] for start, end in pairwise([0, *(np.cumsum(counts) * ID_BYTES).tolist()])]


def salted(prefixes: list[bytes], salt: int) -> list[bytes]:
    """Other ids, equal exactly where these are equal, and unrelated to those under another salt."""
    key = np.uint64(digest([b"%x" % salt]))
    result = []
    for start in range(0, len(prefixes), _BATCH_PROMPTS):
        batch = prefixes[start : start + _BATCH_PROMPTS]
        ids = np.frombuffer(b"".join(batch), np.uint64) ^ key
        for odd in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:  # SplitMix64's; each step can be undone.
            ids = (ids ^ (ids >> np.uint64(31))) * np.uint64(odd)
        result += split_ids(ids, id_counts(batch))
    return result


def _from_int_list(cell: str) -> bytes:
    return pack_ids(_decode_ints(cell)) if cell else b""


def _from_hex(cell: str) -> bytes:
    packed = bytes.fromhex(cell)
    if len(packed) % ID_BYTES or as_hex(packed) != cell:
        raise ValueError(cell)
    return packed


def _as_id(word: str) -> int:
    number = word.removesuffix(".0")
    return (
        int(number) if len(number) < 100 and number.removeprefix("-").isdecimal() else digest([word.encode()])
    )
