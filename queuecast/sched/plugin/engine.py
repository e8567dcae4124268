"""vLLM's scheduler with the plug-in's queue in the place of its own."""

import os
from time import monotonic
from typing import Any

from queuecast.files.errors import InputError
from queuecast.policies.protocols import Predictor
from queuecast.sched.plugin.intake import Intake, log
from queuecast.sched.plugin.internals import TESTED_RELEASES, Internals, load_internals
from queuecast.sched.plugin.make_way import make_way, obstacle
from queuecast.sched.plugin.memory import Memory
from queuecast.sched.plugin.order import Order
from queuecast.sched.plugin.settings import Settings, load_settings
from queuecast.sched.plugin.text import Reader
from queuecast.sched.plugin.waiting import Waiting


def build_scheduler(config: Any, *args: Any, **kwargs: Any) -> Any:
    vllm, settings = load_internals(), load_settings(os.environ)
    if getattr(config, "diffusion_config", None) is not None:
        raise InputError("A diffusion model needs a scheduler of vLLM's own. Leave out --scheduler-cls.")
    base = vllm.asynchronous if config.scheduler_config.async_scheduling else vllm.plain

    class Ordered(base):  # type: ignore[misc, valid-type]
        def schedule(self, *args: Any, **kwargs: Any) -> Any:
            waiting.begin_step()
            # A victim's token is not handed on, so that the step is the one that `make_way` planned.
            unused = len(make_way(self, waiting)) if makes_way else 0
            self.max_num_scheduled_tokens -= unused
            try:
                return super().schedule(*args, **kwargs)
            finally:
                self.max_num_scheduled_tokens += unused
                waiting.end_step()

        def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
            waiting.end(request)
            return super()._free_request(request, *args, **kwargs)

        def shutdown(self) -> None:
            memory.close()
            super().shutdown()

    scheduler = Ordered(config, *args, **kwargs)
    vllm.check_instance(scheduler)
    scenario = settings.scenario
    if settings.preempts or scenario.scheduling_policy == "priority":
        scheduler.policy = vllm.policies.PRIORITY
    by_priority = scheduler.policy == vllm.policies.PRIORITY
    makes_way = settings.preempts and not obstacle(scheduler)
    model = config.model_config
    memory = Memory(settings, model.served_model_name, scheduler.parallel_config.data_parallel_index)
    intake = _intake(vllm, settings, memory.predictor, model)
    waiting = Waiting(Order(scenario, by_priority), intake, by_priority, monotonic)
    tally = scheduler.queued_workload_tally
    scheduler.waiting = waiting if tally is None else vllm.tallied(waiting, tally)
    _warn(vllm, settings, scheduler)
    scheduler.cache_aware_window = 0
    log.info(
        "queuecast orders the queue of vLLM's %s by %s%s.",
        base.__name__,
        "priority, then " if by_priority and scenario.policy != "priority" else "",
        scenario.policy,
    )
    return scheduler


def _intake(vllm: Internals, settings: Settings, predictor: Predictor | None, model: Any) -> Intake:
    tokenizer = vllm.tokenizer_for(model) if predictor is not None else None
    reader = None
    try:
        reader = None if tokenizer is None else Reader(tokenizer)
    except Exception as error:
        log.warning("queuecast cannot use this tokenizer, and predicts without the prompt: %r.", error)
    return Intake(settings, predictor, reader, model.served_model_name, model.max_model_len)


def _warn(vllm: Internals, settings: Settings, scheduler: Any) -> None:
    if vllm.release.partition("+")[0] not in TESTED_RELEASES:
        log.warning(
            "queuecast was tested with vLLM %s, not %s. The internals that it checks are alike.",
            ", ".join(TESTED_RELEASES),
            vllm.release,
        )
    if settings.ignored:
        log.warning(
            "queuecast's plug-in only orders and preempts. It ignores %s.", ", ".join(settings.ignored)
        )
    if settings.preempts and (feature := obstacle(scheduler)):
        log.warning("queuecast: with %s, a preemptible class yields only when memory runs out.", feature)
    if scheduler.cache_aware_window:
        log.warning("queuecast's policy takes the place of --cache-aware-admission-window.")
    limits = scheduler.scheduler_config
    if scheduler.connector is not None and (
        limits.max_num_inflight_kv_loads or limits.max_async_kv_loads_per_step
    ):
        log.warning(
            "queuecast: with a limit on KV loads, requests that may load KV wait in vLLM's own order."
        )
