"""The time of a step: the physics of a shard, slowed by a few named efficiencies and overheads."""

from math import hypot, log2, sqrt

from queuecast.hardware.efficiencies import Efficiencies
from queuecast.hardware.shard import Shard, attended

_WIDE_TOKENS = 64


class StepTime:
    """The `Timing` of a shard.

    A step's time is a part that depends only on its tokens and a part that depends only on its sequences.
    Each is worked out once for each count, which leaves the simulator's loop two look-ups.
    """

    def __init__(
        self, shard: Shard, efficiencies: Efficiencies, *, overlapped: bool, graph_tokens: int
    ) -> None:
        """`graph_tokens`: the largest step that CUDA graphs cover."""
        model, gpu, tp = shard.model, shard.gpu, shard.tp
        self.efficiencies = e = efficiencies
        self.front_s = e.front_s
        self.front_token_s = e.front_token_s

        byte_s = 1 / shard.bandwidth_bytes_per_s
        link, hop_s = (e.nvlink, e.nvlink_hop_s) if gpu.link == "nvlink" else (e.pcie, e.pcie_hop_s)
        link_byte_s = (tp - 1) / tp / (gpu.link_gb_per_s * 1e9 * link)
        hidden_bytes = model.hidden * shard.activation_bytes

        self._dense, self._expert, self._head = shard.dense, shard.expert, shard.head
        self._experts = model.experts
        self._weight_byte_s = byte_s / e.weight_read
        # A layer has two all-reduces, and each sends a token's hidden state out and back.
        self._fixed_s = model.layers * (e.layer_s + 2 * log2(tp) * hop_s)
        self._fixed_s += model.experts.layers * e.expert_layer_s if model.experts else 0
        self._widening_s = model.layers * e.widening_layer_s
        self._token_s = model.layers * hidden_bytes * (e.activation_passes * byte_s + 4 * link_byte_s)
        self._sampling_s = model.vocab * (4 * e.logit_passes * byte_s + shard.activation_bytes * link_byte_s)
        self._mixed_s = model.layers * e.mixed_layer_s
        self._mixed_sequence_s = model.layers * e.mixed_sequence_s
        self._eager_s = model.layers * e.eager_layer_s
        self._piecewise_s = min(model.layers * e.piecewise_layer_s, self._eager_s)
        self._graph_tokens = graph_tokens
        self._overlapped = overlapped
        self._by_tokens: dict[int, float] = {}
        self._by_sequences: dict[int, tuple[float, float]] = {}

        full_layers = model.layers - model.window_layers
        read_s = shard.kv_bytes * byte_s / e.kv_read
        decode_s = max(read_s, shard.decode_pair_s / e.attention)
        cached_s = read_s + shard.expand_s / e.matmul
        pair_s = shard.prefill_pair_s / e.attention
        self.context_s, self.window_s = full_layers * decode_s, model.window_layers * decode_s
        self._cached_s, self._window_cached_s = full_layers * cached_s, model.window_layers * cached_s
        self._pair_s, self._window_pair_s = full_layers * pair_s, model.window_layers * pair_s
        self._window = model.window_tokens

    def batch_s(self, decodes: int, chunks: int, chunk_tokens: int, /) -> float:
        tokens, sequences = decodes + chunk_tokens, decodes + chunks
        gpu_s, host_s = self._by_sequences.get(sequences) or self._sequences_s(sequences)
        gpu_s += self._by_tokens.get(tokens) or self._tokens_s(tokens)
        if decodes and chunks:
            gpu_s += self._mixed_s + decodes * self._mixed_sequence_s
        beside_s = self._eager_s if tokens > self._graph_tokens else self._piecewise_s if chunks else 0.0
        if self._overlapped:
            beside_s, host_s = beside_s + host_s, 0.0
        # A smooth maximum: the host's pace wavers, so it holds the GPU up before it is the slower on average.
        return host_s + sqrt(hypot(gpu_s * gpu_s, beside_s * beside_s))

    def chunk_s(self, computed: int, tokens: int, /) -> float:
        time_s = self._cached_s * computed + self._pair_s * tokens * (computed + (tokens + 1) / 2)
        if not (window := self._window):
            return time_s
        if computed >= window:
            return time_s + window * (self._window_cached_s + self._window_pair_s * tokens)
        pairs = attended(computed, tokens, window)
        return time_s + self._window_cached_s * computed + self._window_pair_s * pairs

    def _matmul_s(self, read_bytes: float, compute_s: float) -> float:
        knee = self.efficiencies.knee
        return float(((read_bytes * self._weight_byte_s) ** knee + compute_s**knee) ** (1 / knee))

    def _tokens_s(self, tokens: int) -> float:
        """The layers, but for attention."""
        e = self.efficiencies
        time_s = self._fixed_s + tokens * self._token_s + self._widening_s * log2(min(tokens, _WIDE_TOKENS))
        time_s += self._matmul_s(self._dense.size_bytes, tokens * self._dense.token_s / e.matmul)
        if experts := self._experts:
            missed = (1 - experts.per_token / experts.count) ** (tokens**e.expert_spread)
            compute_s = tokens * experts.per_token * self._expert.token_s / e.expert_matmul
            time_s += self._matmul_s(experts.count * (1 - missed) * self._expert.size_bytes, compute_s)
        self._by_tokens[tokens] = time_s
        return time_s

    def _sequences_s(self, sequences: int) -> tuple[float, float]:
        """What the sequences add to a step on the GPU, and the host's time to schedule them."""
        e = self.efficiencies
        host_s = e.host_step_s + sequences * e.host_sequence_s
        added_s = self._matmul_s(self._head.size_bytes, sequences * self._head.token_s / e.matmul)
        self._by_sequences[sequences] = times = (added_s + sequences * self._sampling_s, host_s)
        return times
