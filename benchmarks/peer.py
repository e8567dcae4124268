"""queuecast beside NVIDIA Dynamo's trace replay (Rust): Llama-3.1-8B on 4 H100 replicas, round robin.

The two take turns, and each figure is the median of its runs. Exits with 1 if a target is missed.
"""

import json
import subprocess
import sys
from statistics import median

from measure import SHARED, queuecast, verdict

ROUNDS = 5
TARGETS = {"azure_conv.csv": 4.0, "mooncake_conversation.jsonl": 2.0}
FLEET = [
    "--model",
    "meta-llama/Llama-3.1-8B-Instruct",
    "--gpu",
    "H100",
    "--replicas",
    4,
    "--router",
    "round-robin",
]


def main() -> int:
    missed = False
    for name, target in TARGETS.items():
        trace = SHARED / "data/traces" / name
        ours, peers = [], []
        for _ in range(ROUNDS):
            ours.append(queuecast("simulate", "--trace", trace, *FLEET))
            peers.append(json.loads(subprocess.check_output([SHARED / "tools/peer-dynamo", trace])))
            if ours[-1].output["completed"] != peers[-1]["completed"]:
                sys.exit(f"{name}: the two did not complete the same requests")
        our_s, peer_s = median(run.cpu_s for run in ours), median(run["cpu_s"] for run in peers)
        missed |= peer_s / our_s < target
        print(
            f"{name}: queuecast {our_s:.2f} s, {ours[-1].peak_mb:.0f} MB; "
            f"Dynamo {peer_s:.2f} s, {peers[-1]['peak_mb']:.0f} MB; "
            f"{peer_s / our_s:.1f} times as fast (target {target:g}: {verdict(peer_s / our_s >= target)})"
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
