"""Makes a job of one of vLLM's requests, and teaches the predictor when the answer has ended."""

import logging
from itertools import count
from math import inf
from typing import Any

from queuecast.policies.job import Job
from queuecast.policies.protocols import Predictor
from queuecast.scenario.policies import make_gate
from queuecast.sched.claims import MOST_NAMES, Names, bounded_priority
from queuecast.sched.plugin.settings import Settings
from queuecast.sched.plugin.text import Reader

log = logging.getLogger("vllm.queuecast")  # Under vLLM's, so that its lines appear among vLLM's own.

_GUESS_TOKENS = 256.0
"""For a request that the predictor failed on. Zero would reward whatever made it fail."""
_ANSWERED = ("FINISHED_STOPPED", "FINISHED_LENGTH_CAPPED")


class Intake:
    """A claim that makes no sense is ignored, and a fault of the predictor costs one estimate."""

    def __init__(
        self, settings: Settings, predictor: Predictor | None, reader: Reader | None, model: str, context: int
    ) -> None:
        scenario = settings.scenario
        self._believes = settings.believes_claims
        self._predictor = predictor
        self._reader = reader
        self._model = model
        self._context = context
        self._gate = make_gate(scenario)
        self._tenants = Names(scenario.tenants, scenario.proxy.max_tenants)
        self._classes = Names(scenario.classes, MOST_NAMES)
        self._numbers = count()
        self._faults = 0

    def job(self, request: Any, now_s: float) -> Job:
        # vLLM gives a request without a limit the rest of the context.
        limited = request.num_prompt_tokens + request.max_tokens < self._context
        job = Job(
            next(self._numbers),
            now_s,
            request.num_prompt_tokens,
            request.max_tokens if limited else 0,
            priority=bounded_priority(request.priority),
            model=request.lora_request.lora_name if request.lora_request else self._model,
        )
        claims = (self._believes and request.sampling_params and request.sampling_params.extra_args) or {}
        job.tenant = self._tenants.admit(_name(claims.get("queuecast_tenant")))
        job.request_class = self._classes.admit(_name(claims.get("queuecast_class")))
        if self._gate is not None:
            self._gate.classify(job)
        request.priority = job.priority  # vLLM chooses by this whom to preempt.
        if self._predictor is not None:
            tokens = self._predict(self._predictor, job, request)
            claimed = claims.get("queuecast_predicted_tokens")
            if isinstance(claimed, int | float) and 1 <= claimed < inf:
                tokens = min(claimed, self._context)
            job.predicted_tokens = float(min(tokens, job.max_tokens or tokens))
        return job

    def learn(self, job: Job, request: Any) -> None:
        if self._predictor is not None and request.num_output_tokens:
            try:
                if self._is_whole(request):
                    self._predictor.observe(job, request.num_output_tokens)
            except Exception:
                self._report()

    def _predict(self, predictor: Predictor, job: Job, request: Any) -> float:
        try:
            if self._reader is not None and request.prompt_token_ids:
                job.prompt = self._reader.prompt(request.prompt_token_ids)
            tokens = predictor.predict(job)
            if not 0 <= tokens < inf:
                raise ValueError(f"the predictor expects {tokens} tokens")
        except Exception:
            self._report()
            return _GUESS_TOKENS
        return tokens

    def _is_whole(self, request: Any) -> bool:
        """The front end finds stop strings, and ends such an answer by aborting it."""
        if request.status.name == "FINISHED_ABORTED" and self._reader and request.sampling_params.stop:
            return self._reader.ends_in(request.output_token_ids, request.sampling_params.stop)
        return request.status.name in _ANSWERED

    def _report(self) -> None:
        self._faults += 1
        if self._faults.bit_count() == 1:  # Ever more rarely, so that the log stays readable.
            log.exception("queuecast: the predictor has failed %d times.", self._faults)


def _name(claim: object) -> str:
    return str(claim).strip() if isinstance(claim, str | int) else ""
