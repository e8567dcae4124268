"""A burst of short and long requests at a real Ollama that serves one at a time, under fcfs and under aging.

The simulator is calibrated on the proxy's log of other requests, and predicts both runs from their arrivals and
lengths. Run it on an idle machine. Exits with 1 if a target is missed.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from measure import ROOT, verdict
from proxy_rig import TOOLS, ollama, play, proxy

import queuecast
from queuecast.traces.log import read_log

GAIN, ERROR = 0.6, 0.15
SHORT, LONG = 8, 112
BURST = [SHORT, SHORT, LONG] * 6
GAP_S = 0.005
CALIBRATION = [(words, tokens) for words in (4, 8, 16) for tokens in (4, 12, 32, 80)]


def body(rng: random.Random, numbers: int, tokens: int) -> dict[str, Any]:
    """A count that goes on until `num_predict`. One thread, so that the server leaves a core to the rest."""
    first = rng.randrange(10, 50)
    prompt = f"{rng.random():.3f} " + "".join(f"{first + n}, " for n in range(numbers))
    options = {"num_predict": tokens, "temperature": 0, "num_thread": 1}
    return {"model": "smol", "prompt": prompt.rstrip(), "raw": True, "options": options}


def main() -> int:
    subprocess.run([ROOT / "scripts/install-ollama"], check=True, timeout=1200)
    rng = random.Random(0)
    burst = [(GAP_S * n, body(rng, 6, tokens)) for n, tokens in enumerate(rng.sample(BURST, len(BURST)))]
    with tempfile.TemporaryDirectory() as scratch, ollama() as server:

        def run(name: str, policy: str, requests: list[tuple[float, dict[str, Any]]]) -> Path:
            log = Path(scratch, f"{name}.csv")
            with proxy(
                "--backend", server.url, "--max-in-flight", 1, "--policy", policy, "--log", log
            ) as front:
                play(f"{front.url}/api/generate", requests)
                front.status()  # By now the last row is written.
            return log

        run("warm-up", "fcfs", [(0, body(rng, 6, SHORT))])
        calibration = run("calibration", "fcfs", [(0, body(rng, *sizes)) for sizes in CALIBRATION])
        logs = {policy: run(policy, policy, burst) for policy in ("fcfs", "aging")}
        profile = Path(scratch, "profile.json")
        engine = "--max-num-seqs 1 --no-async-scheduling --no-enable-prefix-caching"
        queuecast.calibrate(calibration, out=profile, model=str(TOOLS / "smol"), gpu="CPU", vllm_args=engine)

        medians_s, missed = {}, False
        for policy, log in logs.items():
            simulated = queuecast.simulate(
                trace=log, profile=profile, policy=policy, max_in_flight=1
            ).requests
            measured_s, predicted_s = (
                float(np.median(each.e2e_s[each.trace.max_tokens == SHORT]))
                for each in (read_log(log), simulated)
            )
            medians_s[policy], error = measured_s, predicted_s / measured_s - 1
            missed |= abs(error) > ERROR
            print(
                f"{policy}: the short requests' median is {measured_s:.2f} s; predicted {predicted_s:.2f} s, "
                f"{error:+.0%} ({verdict(abs(error) <= ERROR)})"
            )
    gain = 1 - medians_s["aging"] / medians_s["fcfs"]
    print(f"aging cuts it by {gain:.0%} ({verdict(gain >= GAIN)})")
    return missed or gain < GAIN


if __name__ == "__main__":
    sys.exit(main())
