"""The price of anarchy: does routing by cache cost ever more past the knee, and adapting cut that 3.1 times?

The optimum is the least mean end-to-end time that any of ROUTERS gave on the same requests, chosen in hindsight.
The true optimum can only be lower, so each ratio is a lower bound.
"""

import numpy as np
from study import Panel, Table, change, main, mean, ratio

import queuecast

ROUTERS = {
    "cache first": {"router": "prefix", "prefix_affinity": 256},
    "adaptive": {"router": "adaptive", "prefix_affinity": 256},
    "default prefix": {"router": "prefix"},
    "least loaded": {"router": "least-loaded"},
    "affinity 32": {"router": "prefix", "prefix_affinity": 32},
    "round robin": {"router": "round-robin"},
}
SHOWN = list(ROUTERS)[:4]


def setting(study, prefixes, **fleet):
    """A scenario, and the highest rate that it takes with the default `prefix` router."""
    synthetic = {
        "prefix_tokens": 6000,
        "prefix_groups": prefixes,
        "input_tokens": {"distribution": "lognormal", "mean": 200},
        "output_tokens": {"distribution": "lognormal", "mean": 150},
    }
    scenario = {"gpu": "L40S", "synthetic": synthetic, "requests": 600 if study.quick else 2000, **fleet}
    return scenario, queuecast.capacity(router="prefix", jobs=1, **scenario).simulated_stable_rate_rps


def figures(study, scenario, router, rate):
    """The mean latency, the P99 TTFT the throughput and the mean wait, each by seed."""
    runs = [
        queuecast.simulate(rate=rate, seed=seed, **scenario, **ROUTERS[router]) for seed in study.seeds(4)
    ]
    summaries = [each.summary for each in runs]
    return np.transpose([(s.e2e_s.mean, s.ttft_ms.p99, s.requests_per_s, s.queue_s.mean) for s in summaries])


def run(study):
    tables, adapting = [], Table("Cache first over adaptive, at 90% load", "fleet and prompts")

    def compare(name, selfish, adaptive):
        adapting[name]["mean latency"] = ratio(selfish[0], adaptive[0])
        adapting[name]["P99 TTFT"] = ratio(selfish[1], adaptive[1])
        adapting[name]["adaptive's throughput"] = change(adaptive[2], selfish[2])
        adapting[name]["cache first's time spent waiting"] = mean(selfish[3] / selfish[0], "{:z.0%}")

    fleets = {
        "1 prefill + 5 decode, 3 prompts": {"prefill_replicas": 1, "decode_replicas": 5},
        "1 prefill + 2 decode, 3 prompts": {"prefill_replicas": 1, "decode_replicas": 2},
        "2 replicas, 3 prompts": {"replicas": 2},
        "5 replicas of 32 seats, 3 prompts": {"replicas": 5, "max_seqs": 32},
    }
    for name, fleet in list(fleets.items())[: 1 if study.quick else None]:
        scenario, most_rps = setting(study, 3, **fleet)
        compare(name, *(figures(study, scenario, router, 0.9 * most_rps) for router in SHOWN[:2]))

    for prefixes in (3,) if study.quick else (3, 100):
        name = f"5 replicas, {prefixes} prompts"
        table = Table(f"Mean latency over the optimum, {name}", "load")
        scenario, most_rps = setting(study, prefixes, replicas=5)
        for load in (0.9,) if study.quick else (0.3, 0.6, 0.9):
            found = {router: figures(study, scenario, router, load * most_rps) for router in ROUTERS}
            optimum = np.min([each[0] for each in found.values()], axis=0)
            table[f"{load:.0%}"].update({router: ratio(found[router][0], optimum) for router in SHOWN})
        compare(name, found["cache first"], found["adaptive"])
        tables.append(table)
    return [adapting, *tables], [
        Panel(table, table.title.replace("Mean latency over the", "latency over")) for table in tables
    ]


if __name__ == "__main__":
    main(run)
