"""The CPU time of a plan for azure_conv.csv from a cold cache and a warm one, workers included."""

import os
import resource
import tempfile

from measure import SHARED, queuecast, verdict

TRAFFIC = ["--trace", SHARED / "data/traces/azure_conv.csv", "--rate", 40]
SLO = ["--slo-ttft-ms", 2000, "--slo-tpot-ms", 60]
SIX = ["--gpus", "H100,H200,A100-80GB,L40S,L4,A10G"]
LARGE = ["--model", "meta-llama/Llama-3.1-70B-Instruct"]
CASES = {"Llama-8B, six types": SIX, "Llama-70B, six types": SIX + LARGE, "Llama-70B, every type": LARGE}


def cpu_s(*words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = queuecast(*words).output
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


if __name__ == "__main__":
    one_s, _ = cpu_s("simulate", *TRAFFIC, "--gpu", "H100", "--replicas", 3)
    for name, flags in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            (cold_s, plan), (warm_s, _) = (cpu_s("plan", *TRAFFIC, *SLO, *flags) for _ in range(2))
        print(
            f"{name}: {plan['name']} for ${plan['cost_per_hour']:.2f}; "
            f"cold {cold_s:.1f} s, or {cold_s / one_s:.0f} simulations; "
            f"warm {warm_s:.1f} s; under 60 s: {verdict(cold_s < 60)}"
        )
