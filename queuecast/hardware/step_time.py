"""The time of a step: the physics of a shard, slowed by a few named efficiencies and overheads."""

from math import log2
from typing import Annotated

import msgspec

from queuecast.hardware.shard import Shard, attended

Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Cost = Annotated[float, msgspec.Meta(ge=0)]


class Efficiencies(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that physics leaves open. None depends on a model's size, so values carry over between models.

    The bounds of the types keep every step at or above its floor.
    """

    weight_read: Share = 0.85
    """Of the memory bandwidth, when reading weights."""
    kv_read: Share = 0.8
    """Of the memory bandwidth, when reading the KV cache."""
    matmul: Share = 0.7
    """Of the peak FLOPs, in the dense matrices."""
    expert_matmul: Share = 0.25
    """Of the peak FLOPs, in routed experts, whose batches are small."""
    attention: Share = 0.5
    """Of the peak FLOPs, in attention."""
    link: Share = 0.7
    """Of the bandwidth between GPUs."""
    knee: Annotated[float, msgspec.Meta(ge=1, le=16)] = 1.5
    """The power of the smooth maximum of reading and computing: 1 adds them, 16 all but takes the larger."""
    expert_spread: Share = 0.95
    """n tokens reach as many experts as n ** expert_spread would if each chose at random."""
    activation_passes: Cost = 24.0
    """Times that a layer's norms, residuals and casts read or write a token's hidden state."""
    logit_passes: Cost = 6.0
    """Times that sampling reads or writes a sequence's logits."""
    layer_s: Cost = 40e-6
    """Per layer and step: starting and draining its kernels."""
    expert_layer_s: Cost = 15e-6
    """More for a layer with experts: routing and sorting."""
    mixed_layer_s: Cost = 50e-6
    """More per layer in a step that both decodes and prefills."""
    eager_layer_s: Cost = 350e-6
    """The host's time to launch a layer without CUDA graphs. The GPU works meanwhile."""
    nvlink_hop_s: Cost = 5e-6
    """The latency of an all-reduce, for each doubling of the GPUs."""
    pcie_hop_s: Cost = 20e-6
    host_step_s: Cost = 0.5e-3
    """Scheduling a step and preparing its inputs. Async scheduling hides it behind the GPU's work."""
    host_sequence_s: Cost = 15e-6
    """The same, for each sequence in the step."""
    front_s: Cost = 6e-3
    """Per request, outside the engine's loop."""
    front_token_s: Cost = 2e-6
    """Per input token, outside the engine's loop."""


class StepTime:
    """The `Timing` of a shard.

    A step's time is a part that depends only on its tokens and a part that depends only on its sequences.
    Each is worked out once for each count, which leaves the simulator's loop two look-ups.
    """

    def __init__(self, shard: Shard, efficiencies: Efficiencies, *, overlapped: bool, eager: bool) -> None:
        model, gpu, tp = shard.model, shard.gpu, shard.tp
        self.efficiencies = e = efficiencies
        self.front_s = e.front_s
        self.front_token_s = e.front_token_s

        byte_s = 1 / shard.bandwidth_bytes_per_s
        link_byte_s = (tp - 1) / tp / (gpu.link_gb_per_s * 1e9 * e.link)
        hop_s = e.nvlink_hop_s if gpu.link == "nvlink" else e.pcie_hop_s
        hidden_bytes = model.hidden * shard.activation_bytes

        self._dense, self._expert, self._head = shard.dense, shard.expert, shard.head
        self._experts = model.experts
        self._weight_byte_s = byte_s / e.weight_read
        # A layer has two all-reduces, and each sends a token's hidden state out and back.
        self._fixed_s = model.layers * (e.layer_s + 2 * log2(tp) * hop_s)
        self._fixed_s += model.experts.layers * e.expert_layer_s if model.experts else 0
        self._token_s = model.layers * hidden_bytes * (e.activation_passes * byte_s + 4 * link_byte_s)
        self._sampling_s = model.vocab * (4 * e.logit_passes * byte_s + shard.activation_bytes * link_byte_s)
        self._mixed_s = model.layers * e.mixed_layer_s
        self._launch_s = model.layers * e.eager_layer_s if eager else 0.0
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
        step_s, least_s = self._by_sequences.get(sequences) or self._sequences_s(sequences)
        step_s += self._by_tokens.get(tokens) or self._tokens_s(tokens)
        if decodes and chunks:
            step_s += self._mixed_s
        return step_s if step_s > least_s else least_s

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
        time_s = self._fixed_s + tokens * self._token_s
        time_s += self._matmul_s(self._dense.size_bytes, tokens * self._dense.token_s / e.matmul)
        if experts := self._experts:
            missed = (1 - experts.per_token / experts.count) ** (tokens**e.expert_spread)
            compute_s = tokens * experts.per_token * self._expert.token_s / e.expert_matmul
            time_s += self._matmul_s(experts.count * (1 - missed) * self._expert.size_bytes, compute_s)
        self._by_tokens[tokens] = time_s
        return time_s

    def _sequences_s(self, sequences: int) -> tuple[float, float]:
        """What the sequences add to a step, and the least that the host needs for it."""
        e = self.efficiencies
        host_s = e.host_step_s + sequences * e.host_sequence_s
        added_s = self._matmul_s(self._head.size_bytes, sequences * self._head.token_s / e.matmul)
        added_s += sequences * self._sampling_s + (0 if self._overlapped else host_s)
        self._by_sequences[sequences] = times = (added_s, host_s + self._launch_s)
        return times
