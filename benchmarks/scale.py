"""A million requests on 64 replicas, against 100,000 on 8 at the same load per replica.

Exits with 1 if a target is missed.
"""

import sys

from measure import Measured, queuecast, verdict

RATE_PER_REPLICA = 10
MOST_MB, MOST_RATIO = 1000, 1.5


def run(requests: int, replicas: int) -> Measured:
    measured = queuecast(
        "simulate",
        "--gpu",
        "H100",
        "--requests",
        requests,
        "--replicas",
        replicas,
        "--rate",
        RATE_PER_REPLICA * replicas,
    )
    if measured.output["completed"] != requests:
        sys.exit("not every request completed")
    print(
        f"{requests:,} requests on {replicas} replicas: {measured.cpu_s:.1f} s, "
        f"{1e6 * measured.cpu_s / requests:.0f} µs a request, {measured.peak_mb:.0f} MB"
    )
    return measured


def main() -> int:
    small, large = run(100_000, 8), run(1_000_000, 64)
    ratio = large.cpu_s / 10 / small.cpu_s
    print(f"memory under {MOST_MB} MB: {verdict(large.peak_mb < MOST_MB)}")
    print(f"{ratio:.2f} times the CPU per request (target {MOST_RATIO}: {verdict(ratio <= MOST_RATIO)})")
    return large.peak_mb >= MOST_MB or ratio > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
