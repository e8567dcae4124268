"""Names for runs of KV blocks, so that the prefix cache never has to handle blocks one by one."""

from msgspec import Struct

from queuecast.traces.prefix_tree import Stretch, shared_stretches
from queuecast.traces.trace import Trace


class Segment(Struct, eq=False, gc=False):
    """The content of blocks `start` to `end` of some requests. A request that has one of them has all."""

    start: int
    end: int


class Run(Struct, eq=False, gc=False):
    """One cached copy of a segment, from its start to `end`: eviction eats it from the back."""

    segment: Segment
    end: int
    holders: int = 1


Path = tuple[Segment, ...]


def segments(start: int, end: int, *, last_apart: bool) -> Path:
    """Name the blocks from `start` to `end`.

    A request has to compute at least one token, so it never hits a block that ends exactly where its own tokens
    do, and caches a second copy. With that block apart, no hit ever ends inside a run, and no run needs splitting.
    """
    if last_apart and end - start > 1:
        return Segment(start, end - 1), Segment(end - 1, end)
    return (Segment(start, end),) if end > start else ()


class Paths:
    """The segments that each request of a trace shares with others, in blocks of one size."""

    def __init__(self, trace: Trace, block_size: int) -> None:
        self._block_size = block_size
        self._last = shared_stretches(trace)
        self._whole_prompts = {
            stretch
            for stretch, tokens in zip(self._last, trace.input_tokens.tolist(), strict=True)
            if stretch is not None and stretch.end_token == tokens and not tokens % block_size
        }
        self._segments: dict[Stretch, Path] = {}

    def of(self, request: int) -> Path:
        path: Path = ()
        stretch = self._last[request]
        while stretch is not None:
            own = self._segments.get(stretch)
            if own is None:  # A block belongs to the stretch that has its last token.
                start = stretch.parent.end_token if stretch.parent else 0
                own = self._segments[stretch] = segments(
                    start // self._block_size,
                    stretch.end_token // self._block_size,
                    last_apart=stretch in self._whole_prompts,
                )
            path = own + path
            stretch = stretch.parent
        return path
