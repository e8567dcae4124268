"""What a replica draws: its idle power, and more for the bytes that it reads and the FLOPs that it does."""

from dataclasses import dataclass
from typing import Literal

from queuecast.hardware.shard import Shard, attended
from queuecast.hardware.timing import Timing


@dataclass(frozen=True, slots=True)
class Draw:
    idle_w: float
    range_w: float
    """From idle up to the TDP."""
    effort: Timing
    """A step's energy above idle, as seconds at the TDP. It is cut to the step's time: no GPU passes its TDP."""
    allowed: float = 1.0
    """The share of the range that a budget leaves."""
    cap: Literal["clocks", "batch", "best-effort"] = "clocks"


class Effort:
    """A shard's reading and computing, each as time at the datasheet's rate, times what that rate would draw."""

    front_s = front_token_s = 0.0

    def __init__(self, shard: Shard, memory_draw: float, compute_draw: float, rows: int = 1) -> None:
        """`rows`: the tokens of one sequence that attend to its context in a step."""
        model = shard.model
        self._dense, self._expert, self._head = shard.dense, shard.expert, shard.head
        self._experts = model.experts
        self._byte_s = memory_draw / shard.bandwidth_bytes_per_s
        self._compute_draw = compute_draw
        self._cached_s = shard.kv_bytes * self._byte_s + shard.expand_s * compute_draw
        self._pair_s = shard.prefill_pair_s * compute_draw
        full = model.layers - model.window_layers
        kinds = (full, 1 << 62), (model.window_layers, model.window_tokens)
        self._layers = [(layers, window) for layers, window in kinds if layers]
        decode_s = shard.kv_bytes * self._byte_s + rows * shard.decode_pair_s * compute_draw
        self.context_s, self.window_s = full * decode_s, model.window_layers * decode_s

    def batch_s(self, decodes: int, chunks: int, chunk_tokens: int, /) -> float:
        tokens = decodes + chunk_tokens
        read_bytes = self._dense.size_bytes + self._head.size_bytes
        compute_s = tokens * self._dense.token_s + (decodes + chunks) * self._head.token_s
        if experts := self._experts:
            reached = 1 - (1 - experts.per_token / experts.count) ** tokens
            read_bytes += experts.count * reached * self._expert.size_bytes
            compute_s += tokens * experts.per_token * self._expert.token_s
        return read_bytes * self._byte_s + compute_s * self._compute_draw

    def chunk_s(self, computed: int, tokens: int, /) -> float:
        effort_s = 0.0
        for layers, window in self._layers:
            pairs = attended(computed, tokens, window)
            effort_s += layers * (self._cached_s * min(computed, window) + self._pair_s * pairs)
        return effort_s
