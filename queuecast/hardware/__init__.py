"""Models, GPUs, the size of the KV cache and the time of a step."""
