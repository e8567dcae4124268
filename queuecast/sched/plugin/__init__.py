"""Orders vLLM's own waiting queue: `vllm serve --scheduler-cls queuecast.sched.plugin.Scheduler`."""

from typing import Any

__all__ = ["Scheduler"]


class Scheduler:
    """Calling it gives a subclass of vLLM's plain or async scheduler, whichever vLLM would have used."""

    def __new__(cls, vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        from queuecast.sched.plugin.engine import build_scheduler

        return build_scheduler(vllm_config, *args, **kwargs)
