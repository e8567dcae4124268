"""How much faster two cores run a sweep than one. It needs two idle cores, and exits with 1 if it misses its target.

Beside it stands what the machine allows: the sweep's two halves, as two commands at once.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter

from measure import SHARED, queuecast, verdict

TARGET = 1.7
ROUNDS = 5
TRACE = SHARED / "data" / "traces" / "azure_conv.csv"
SWEEP = ("compare", "--trace", TRACE, "--replicas", "1,2,3,4", "--policy", "fcfs,sjf,aging")


def timed(jobs: int, *gpus: str) -> tuple[float, list[object]]:
    """A command for each of `gpus`, all at once."""
    began = perf_counter()
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(lambda each: queuecast(*SWEEP, "--gpu", each, "--jobs", jobs), gpus))
    return perf_counter() - began, [run for each in done for run in each.output["runs"]]


def main() -> int:
    ratios, ceilings = [], []
    for _ in range(ROUNDS):
        (one_s, runs), (two_s, same) = timed(1, "H100,H200"), timed(2, "H100,H200")
        apart_s, _ = timed(1, "H100", "H200")
        if runs != same:
            sys.exit("One core and two gave different results.")
        ratios.append(one_s / two_s)
        ceilings.append(one_s / apart_s)
        print(
            f"{len(runs)} runs: {one_s:.1f} s on one core, {two_s:.1f} s on two, {apart_s:.1f} s as two commands"
        )
    met = median(ratios) >= TARGET
    print(f"Median {median(ratios):.2f} times as fast (target {TARGET}: {verdict(met)})")
    print(f"Two commands: {median(ceilings):.2f} times")
    return not met


if __name__ == "__main__":
    sys.exit(main())
