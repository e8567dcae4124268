"""Preemption by class: best-effort requests make way for one that matters more and cannot start.

vLLM preempts only for a running request's memory, and a step cannot be changed while it is being decided. So
this works out beforehand whom the step will admit. vLLM still decides: an error here costs time, not a request.
"""

from time import monotonic
from typing import Any

from queuecast.sched.plugin.waiting import Request, Waiting


def obstacle(scheduler: Any) -> str | None:
    """What keeps `make_way` from knowing what a request needs in order to start."""
    features = {
        "LoRA": scheduler.lora_config,
        "a KV connector": scheduler.connector is not None,
        "speculative decoding": scheduler.num_spec_tokens,
        "pipeline parallelism": scheduler.parallel_config.pipeline_parallel_size > 1,
        "a model with several kinds of KV cache": len(scheduler.kv_cache_config.kv_cache_groups) != 1,
    }
    return next((name for name, is_on in features.items() if is_on), None)


def make_way(scheduler: Any, waiting: Waiting) -> list[Request]:
    """Returns those that it has preempted."""
    if not waiting or scheduler.pause_state.name != "UNPAUSED":
        return []
    cache, running = scheduler.kv_cache_manager, scheduler.running
    active = [each for each in running if not scheduler._needs_no_more_steps(each)]
    lesser = [each for each in active if waiting.job(each).preemptible and not each.is_prefill_chunk]
    if not lesser:
        return []
    lesser.sort(key=lambda each: (each.priority, waiting.job(each).id))

    def blocks(tokens: int) -> int:
        return int(-(-tokens // scheduler.block_size))

    budget, growth = scheduler.max_num_scheduled_tokens, {}
    for each in active:
        computed = each.num_computed_tokens
        tokens = min(each.num_tokens + each.num_output_placeholders - computed, budget)
        growth[each] = blocks(computed + tokens) - blocks(computed)
        budget -= tokens
    taken = sum(growth.values())
    if taken > cache.block_pool.get_num_free_blocks():  # vLLM will preempt for these, and admit nobody.
        return []

    starting: list[Request] = []
    victims: list[Request] = []
    while waiting and lesser and budget:
        head = waiting.peek_request()
        if head in victims or head.status.name not in ("WAITING", "PREEMPTED"):
            break
        hits, hit_tokens, *_ = cache.get_computed_blocks(head)
        held = sum(block.ref_cnt > 0 for block in hits.blocks[0])
        seats = len(running) + len(starting) + scheduler.num_waiting_for_streaming_input
        needed = blocks(head.num_tokens) - held + (cache.watermark_blocks if seats else 0)
        if seats >= scheduler.max_num_active_reqs or taken + needed > cache.block_pool.get_num_free_blocks():
            if lesser[-1].priority <= head.priority:
                break
            victims.append(victim := lesser.pop())
            running.remove(victim)
            scheduler._preempt_request(victim, monotonic())
            taken -= growth[victim]
            continue
        tokens = min(head.num_tokens - hit_tokens, budget)
        if hit_tokens + tokens < head.num_tokens and not scheduler.scheduler_config.enable_chunked_prefill:
            break
        starting.append(waiting.pop_request())
        taken += blocks(hit_tokens + tokens) - held
        budget -= tokens
    waiting.promise(starting, victims)
    return victims
