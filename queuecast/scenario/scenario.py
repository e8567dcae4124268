"""Every setting of a run. A field's name is its key in a file, its keyword in Python and its flag."""

from math import isfinite
from typing import Annotated

from msgspec import Meta, field

from queuecast.files.errors import InputError
from queuecast.hardware.gpus import Gpu
from queuecast.hardware.prices import Price
from queuecast.hardware.settings import EngineSettings
from queuecast.traces.settings import MAX_REQUESTS, Pattern, Synthetic

FORMAT_VERSION = 1
MAX_REPLICAS = 10_000
MAX_SEEDS = 1_000

DEFAULT_MODEL = "meta-llama/Llama-3.1-8B-Instruct"
DEFAULT_GPU = "A10G"
DEFAULT_REQUESTS = 3_000
DEFAULT_RATE = 2.0


class Scenario(EngineSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = FORMAT_VERSION

    trace: Annotated[
        str | None, Meta(description="A file or folder of requests. Without one the traffic is synthetic.")
    ] = None
    requests: (
        Annotated[
            int,
            Meta(ge=1, le=MAX_REQUESTS, description="How many requests: a trace is cut or repeated to fit."),
        ]
        | None
    ) = None
    arrivals: (
        Annotated[
            Pattern, Meta(description="recorded, poisson, gamma (bursty), even, or daily (a sine curve).")
        ]
        | None
    ) = None
    rate: (
        Annotated[
            float, Meta(gt=0, description="Requests a second, Poisson unless --arrivals says otherwise.")
        ]
        | None
    ) = None
    speedup: Annotated[float, Meta(gt=0, description="Make the arrivals so many times faster.")] = 1.0
    clients: (
        Annotated[
            int,
            Meta(
                ge=1, le=1_000_000, description="A closed loop: so many clients, one request each at a time."
            ),
        ]
        | None
    ) = None
    burstiness: Annotated[
        float, Meta(gt=0, description="For gamma arrivals: the gaps' deviation over their mean.")
    ] = 2.0
    day_s: Annotated[float, Meta(gt=0, description="For daily arrivals: the length of a day.")] = 86_400.0
    day_swing: Annotated[
        float, Meta(ge=0, le=1, description="For daily arrivals: how far the rate swings about its mean.")
    ] = 0.5
    columns: dict[str, str] = field(default_factory=dict)
    synthetic: Synthetic | None = None

    model: (
        Annotated[
            str, Meta(description="A Hugging Face id, or a folder with a config.json. Llama-3.1-8B if none.")
        ]
        | None
    ) = None
    gpu: (
        Annotated[str, Meta(description="H100, H200, B200, A100-80GB, L40S, L4 and others. A10G if none.")]
        | None
    ) = None
    profile: (
        Annotated[
            str,
            Meta(description="A file from `calibrate`: timings, and the model, GPU and settings measured."),
        ]
        | None
    ) = None
    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS, description="vLLM servers.")] = 1
    price: Annotated[float, Meta(ge=0, description="Your price of one GPU for an hour.")] | None = None
    gpus: dict[str, Gpu] = field(default_factory=dict)
    prices: dict[str, Annotated[float, Meta(ge=0)] | Price] = field(default_factory=dict)
    vllm_args: Annotated[str, Meta(description="Your `vllm serve` line, or its flags.")] = ""

    policy: Annotated[str, Meta(description="fcfs, sjf, aging, or your own as module:Class.")] = "fcfs"
    policy_options: dict[str, bool | int | float | str] = field(default_factory=dict)
    aging_tokens_per_s: Annotated[
        float,
        Meta(ge=0, description="For aging: the predicted tokens that a second of waiting makes up for."),
    ] = 50.0
    predictor: (
        Annotated[
            str, Meta(description="oracle, noisy or logged. By default logged if it can be, else noisy.")
        ]
        | None
    ) = None
    predictor_error: Annotated[
        float, Meta(ge=0, le=10, description="For noisy: the standard deviation of ln(predicted / true).")
    ] = 0.7
    router: Annotated[str, Meta(description="least-loaded or round-robin.")] = "least-loaded"
    max_in_flight: (
        Annotated[
            int,
            Meta(
                ge=1,
                description="Per replica. With it the policy orders a sidecar's queue, not the engine's.",
            ),
        ]
        | None
    ) = None

    slo_ttft_ms: (
        Annotated[float, Meta(gt=0, description="The longest acceptable time to first token.")] | None
    ) = None
    slo_tpot_ms: Annotated[float, Meta(gt=0, description="The longest acceptable time per token.")] | None = (
        None
    )
    long_tokens: (
        Annotated[
            int, Meta(ge=1, description="Longer answers count as long. By default the longest fifth do.")
        ]
        | None
    ) = None
    seed: Annotated[
        int, Meta(ge=0, lt=2**63 - MAX_SEEDS, description="The same seed gives the same bytes.")
    ] = 0
    seeds: Annotated[
        int, Meta(ge=1, le=MAX_SEEDS, description="Run so many seeds, for means with confidence intervals.")
    ] = 1

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), float) and not isfinite(value):
                raise InputError(f"{name} is {value}; expected a finite number.")
        if self.trace is not None and self.synthetic is not None:
            raise InputError("trace and [synthetic] are both set; keep one.")
        if self.columns and self.trace is None:
            raise InputError("columns names the columns of a trace, but no trace is set.")
        if self.clients and (self.rate or self.arrivals or self.speedup != 1):
            raise InputError(
                "clients makes a closed loop, which sets its own pace; leave out rate, speedup and arrivals."
            )
