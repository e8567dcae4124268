"""Which stretches of which prompts are the same."""

from dataclasses import dataclass

from queuecast.traces.trace import ID_BYTES, Trace


@dataclass(slots=True, eq=False)
class Stretch:
    """Prompt tokens from the parent's end to `end_token`, which every prompt that has any of them has in full."""

    parent: "Stretch | None"
    end_token: int


def shared_stretches(trace: Trace) -> list[Stretch | None]:
    """For each request, the last stretch that it has in common with any other request.

    Sorted, prompts with a common beginning are neighbours, so one pass over what each shares with the next
    builds the tree. Tokens that only one prompt has are left out: most ids of a trace are never looked at.
    """
    last: list[Stretch | None] = [None] * len(trace)
    if trace.prefixes is None:
        return last
    ids, block = trace.prefixes, trace.block_tokens
    lengths = trace.input_tokens.tolist()
    order = sorted((i for i in range(len(ids)) if ids[i]), key=lambda i: (ids[i], lengths[i]))
    path: list[Stretch] = []  # Of the prompt at hand, as far as it shares with the one before.
    for this, following in zip(order, [*order[1:], None], strict=False):
        common = 0
        if following is not None:
            common = min(_common_ids(ids[this], ids[following]) * block, lengths[this], lengths[following])
        if common > (path[-1].end_token if path else 0):
            path.append(Stretch(path[-1] if path else None, common))
        last[this] = path[-1] if path else None
        left = None
        while path and path[-1].end_token > common:
            left = path.pop()
        if left is not None and common > (path[-1].end_token if path else 0):
            left.parent = Stretch(left.parent, common)  # The next prompt branches off inside this stretch.
            path.append(left.parent)
    return last


def _common_ids(a: bytes, b: bytes) -> int:
    size = min(len(a), len(b))
    differing_bits = (int.from_bytes(a[:size]) ^ int.from_bytes(b[:size])).bit_length()
    return (8 * size - differing_bits) // (8 * ID_BYTES)
