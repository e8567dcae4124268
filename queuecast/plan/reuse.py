"""How much of each prompt an earlier request has left in a cache, reckoned without simulating."""

from math import inf

import numpy as np

from queuecast.traces.prefix_tree import Stretch, shared_stretches
from queuecast.traces.trace import Floats, Trace


class Reuse:
    def __init__(self, trace: Trace) -> None:
        self._inputs: list[int] = trace.input_tokens.tolist()
        self._outputs: list[int] = trace.output_tokens.tolist()
        self._ends = None if trace.prefixes is None else shared_stretches(trace)

    def tokens(self, *, kv_tokens: float = inf, requests: float = inf, caches: int = 1) -> Floats:
        """The tokens of each prompt that were last used within so many new tokens, and so many requests.

        The requests are dealt out in turn to `caches` that share nothing.
        """
        found = np.zeros(len(self._inputs))
        for cache in range(caches if self._ends else 0):
            assert self._ends is not None
            used: dict[Stretch, tuple[int, int]] = {}
            written = 0
            for count, row in enumerate(range(cache, len(found), caches)):
                hit, stretch = 0, self._ends[row]
                while stretch is not None:
                    last = used.get(stretch)
                    if not hit and last and written - last[0] <= kv_tokens and count - last[1] <= requests:
                        hit = min(stretch.end_token, self._inputs[row] - 1)
                    used[stretch] = written, count
                    stretch = stretch.parent
                found[row] = hit
                written += self._inputs[row] - hit + self._outputs[row]
        return found
