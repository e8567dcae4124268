"""Run by vLLM's Python: steps its scheduler, with the plug-in, through the cases on standard input."""

import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import vllm_oracle


class Plugged(vllm_oracle.Oracle):
    def scheduler(self, case):
        from vllm.config import SchedulerConfig

        from queuecast.sched.plugin import engine

        # The oracle leaves no other way to name the class, or to set the time.
        SchedulerConfig.scheduler_cls = property(
            lambda _: "queuecast.sched.plugin.Scheduler", lambda *_: None
        )
        times, step = case["clock"], [0]
        engine.monotonic = lambda: times[min(step[0], len(times) - 1)]
        Path(os.environ["QUEUECAST_SCENARIO"]).write_text(case["toml"])
        scheduler = super().scheduler(case)
        assert type(scheduler).__module__ == engine.__name__
        schedule = scheduler.schedule

        def counted():
            batch = schedule()
            step[0] += 1
            return batch

        scheduler.schedule = counted
        return scheduler

    def requests(self, case):
        arrivals, outputs = super().requests(case)
        by_id = {r["id"]: r for r in case["requests"]}
        for _, request in arrivals:
            r = by_id[request.request_id]
            claims = {
                f"queuecast_{key}": r[key] for key in ("tenant", "class", "predicted_tokens") if key in r
            }
            request.sampling_params.extra_args = claims
        return arrivals, outputs


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    out = os.fdopen(os.dup(1), "w")  # vLLM logs to standard output.
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HF_HUB_OFFLINE="1", QUEUECAST_SCENARIO=f"{folder}/scenario.toml")
        oracle = Plugged(folder)
        for line in sys.stdin:
            print(json.dumps(oracle.run(json.loads(line))), file=out, flush=True)
