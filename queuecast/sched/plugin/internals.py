"""All that the plug-in takes from vLLM, checked at start-up: a scheduler is no public interface of vLLM's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from inspect import getsource, signature
from operator import attrgetter
from typing import Any

from queuecast.files.errors import InputError
from queuecast.sched.plugin.waiting import Waiting

TESTED_RELEASES = ("0.35.0",)

_HOMES = {
    "plain": "v1.core.sched.scheduler:Scheduler",
    "asynchronous": "v1.core.sched.async_scheduler:AsyncScheduler",
    "queue": "v1.core.sched.request_queue:RequestQueue",
    "tallied": "v1.core.sched.request_queue:TalliedRequestQueue",
    "policies": "v1.core.sched.request_queue:SchedulingPolicy",
    "request": "v1.request:Request",
    "status": "v1.request:RequestStatus",
    "sampling": "sampling_params:SamplingParams",
    "tokenizer_for": "tokenizers:cached_tokenizer_from_config",
}
_PARAMETERS = {
    "schedule": [],
    "shutdown": [],
    "_free_request": ["request"],
    "_needs_no_more_steps": ["request"],
    "_preempt_request": ["request", "timestamp"],
}
_STEPS = {
    "schedule": (".peek_request()", ".pop_request()", "self.max_num_scheduled_tokens", "self.policy"),
    "_preempt_request": ("self.waiting.prepend_request(",),
    "_enqueue_waiting_request": ("self.waiting.add_request(",),
    "finish_requests": ("self.waiting.remove_requests(", "self._free_request("),
    "update_from_output": ("self._free_request(",),
}
"""What each method must do, for every request to pass through the plug-in's queue and be seen to end."""
_QUEUES = {"waiting", "kv_holding_waiting", "async_kv_waiting"}
_OF_SCHEDULER = """
    running policy block_size connector lora_config num_spec_tokens pause_state cache_aware_window
    queued_workload_tally max_num_active_reqs max_num_scheduled_tokens num_waiting_for_streaming_input
    kv_cache_config.kv_cache_groups kv_cache_manager.watermark_blocks kv_cache_manager.get_computed_blocks
    kv_cache_manager.block_pool.get_num_free_blocks parallel_config.pipeline_parallel_size
    scheduler_config.enable_chunked_prefill scheduler_config.max_num_inflight_kv_loads
    scheduler_config.max_async_kv_loads_per_step parallel_config.data_parallel_index
"""
_OF_REQUEST = """
    priority status max_tokens lora_request prompt_token_ids output_token_ids num_prompt_tokens num_tokens
    num_output_tokens num_computed_tokens num_output_placeholders is_prefill_chunk sampling_params.extra_args
    sampling_params.stop
"""
_STATUSES = "WAITING PREEMPTED FINISHED_STOPPED FINISHED_LENGTH_CAPPED FINISHED_ABORTED"


@dataclass(frozen=True, slots=True)
class Internals:
    release: str
    plain: Any
    asynchronous: Any
    queue: Any
    tallied: Any
    policies: Any
    request: Any
    status: Any
    sampling: Any
    tokenizer_for: Any

    def check_instance(self, scheduler: Any) -> None:
        """Of vLLM's scheduler as it was built, before the plug-in has changed it."""
        queues = {name for name, value in vars(scheduler).items() if isinstance(value, self.queue)}
        faults = [f"the queue Scheduler.{name} is new or gone" for name in sorted(queues ^ _QUEUES)]
        _refuse(self.release, [*faults, *_missing("Scheduler", scheduler, _OF_SCHEDULER)])


def load_internals() -> Internals:
    release = str(import_module("vllm").__version__)
    found, faults = {}, []
    for name, home in _HOMES.items():
        module, _, attribute = f"vllm.{home}".partition(":")
        try:
            found[name] = getattr(import_module(module), attribute)
        except (ImportError, AttributeError):
            faults.append(f"{module}.{attribute} is missing")
    _refuse(release, faults)
    vllm = Internals(release, **found)
    try:
        faults += _differences(vllm)
    except Exception as error:
        faults.append(f"looking at them raised {error!r}")
    _refuse(release, faults)
    return vllm


def _differences(vllm: Internals) -> Iterator[str]:
    for name, expected in _PARAMETERS.items():
        if not hasattr(vllm.plain, name):
            yield f"Scheduler.{name} is missing"
            continue
        parameters = list(signature(getattr(vllm.plain, name)).parameters.values())[1:]
        required = [each.name for each in parameters if each.default is each.empty]
        if required != expected:
            yield f"Scheduler.{name} takes ({', '.join(required)})"
    for name, steps in _STEPS.items():
        source = getsource(getattr(vllm.plain, name)) if hasattr(vllm.plain, name) else ""
        yield from (f"Scheduler.{name} no longer has `{step}`" for step in steps if step not in source)
    source = "".join(getsource(import_module(each.__module__)) for each in (vllm.plain, vllm.asynchronous))
    used = {*re.findall(r"\bself\.waiting\.(\w+)", source), *vllm.queue.__abstractmethods__}
    yield from (f"a queue now needs {name}" for name in sorted(used) if not hasattr(Waiting, name))
    if len(re.findall(r"\bself\.waiting(?::.*)? = ", source)) != 1:
        yield "Scheduler.waiting is not set just once"
    yield from _missing("Request", vllm.request("probe", [0], vllm.sampling(max_tokens=1), None), _OF_REQUEST)
    yield from _missing("RequestStatus", vllm.status, _STATUSES)
    yield from _missing("SchedulingPolicy", vllm.policies, "PRIORITY")


def _missing(owner: str, value: object, paths: str) -> Iterator[str]:
    for path in paths.split():
        try:
            attrgetter(path)(value)
        except AttributeError:
            yield f"{owner}.{path} is missing"


def _refuse(release: str, faults: list[str]) -> None:
    if faults:
        raise InputError(
            f"queuecast's plug-in cannot run in vLLM {release}, whose internals differ: {'; '.join(faults)}. "
            f"It was tested with vLLM {', '.join(TESTED_RELEASES)}. Install that, or leave out "
            "--scheduler-cls and put `queuecast proxy` in front."
        )
