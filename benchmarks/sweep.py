"""How much faster two cores run a sweep than one. It needs two idle cores.

Usage: python benchmarks/sweep.py [TRACE]
"""

import sys
from statistics import median
from time import perf_counter

from measure import SHARED, queuecast, verdict

TARGET = 1.7
ROUNDS = 3
SWEEP = ("--gpu", "H100,H200", "--replicas", "1,2,3,4", "--policy", "fcfs,sjf,aging")


def main() -> None:
    trace = sys.argv[1] if sys.argv[1:] else SHARED / "data" / "traces" / "azure_conv.csv"
    ratios = []
    for _ in range(ROUNDS):
        seconds, outputs = [], []
        for jobs in (1, 2):
            began = perf_counter()
            outputs.append(queuecast("compare", "--trace", trace, *SWEEP, "--jobs", jobs).output)
            seconds.append(perf_counter() - began)
        if outputs[0] != outputs[1]:
            sys.exit("One core and two gave different results.")
        ratios.append(seconds[0] / seconds[1])
        print(f"{len(outputs[0]['runs'])} runs: {seconds[0]:.1f} s on one core, {seconds[1]:.1f} s on two")
    met = median(ratios) >= TARGET
    print(f"Median {median(ratios):.2f} times as fast (target {TARGET}: {verdict(met)})")
    sys.exit(not met)


if __name__ == "__main__":
    main()
