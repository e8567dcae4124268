"""CPU per request with 16 prefill and 48 decode replicas and the prefix router, against 64 plain replicas.

Exits with 1 if the target is missed.
"""

import sys
from statistics import median

from measure import SHARED, queuecast, verdict

ROUNDS, REQUESTS, MOST_RATIO = 3, 60_000, 3.0
TRAFFIC = [
    "--trace",
    SHARED / "data/traces/mooncake_conversation.jsonl",
    "--requests",
    REQUESTS,
    "--speedup",
    5,
]
FLEETS = {
    "64 replicas": ["--replicas", 64],
    "16 prefill and 48 decode": ["--prefill-replicas", 16, "--decode-replicas", 48, "--router", "prefix"],
}


def main() -> int:
    rounds = [
        [queuecast("simulate", "--gpu", "H100", *TRAFFIC, *fleet) for fleet in FLEETS.values()]
        for _ in range(ROUNDS)
    ]
    if any(run.output["completed"] != REQUESTS for runs in rounds for run in runs):
        sys.exit("not every request completed")
    plain_s, pools_s = medians = [median(run.cpu_s for run in runs) for runs in zip(*rounds, strict=True)]
    for name, cpu_s in zip(FLEETS, medians, strict=True):
        print(f"{name}: {1e6 * cpu_s / REQUESTS:.0f} µs a request")
    print(
        f"{pools_s / plain_s:.2f} times the CPU (target {MOST_RATIO:g}: {verdict(pools_s <= MOST_RATIO * plain_s)})"
    )
    return pools_s > MOST_RATIO * plain_s


if __name__ == "__main__":
    sys.exit(main())
