"""The replicas that a scenario asks for, and what they cost."""

from dataclasses import dataclass

import msgspec

from queuecast.files.errors import InputError
from queuecast.hardware.deployment import Deployment, deploy
from queuecast.hardware.gpus import find_gpu
from queuecast.hardware.models import load_model
from queuecast.hardware.prices import Price, find_price
from queuecast.hardware.profile_defaults import as_measured
from queuecast.hardware.profile_file import load_profile
from queuecast.hardware.settings import EngineSettings
from queuecast.hardware.vllm_args import parse_vllm_args
from queuecast.scenario.scenario import DEFAULT_GPU, DEFAULT_MODEL, MAX_REPLICAS, Scenario


@dataclass(frozen=True, slots=True)
class Fleet:
    deployment: Deployment
    replicas: int
    price: Price | None
    warnings: tuple[str, ...]

    @property
    def cost_per_hour(self) -> float | None:
        return self.price.cost_per_hour(self.replicas * self.deployment.tp) if self.price else None


def build_fleet(scenario: Scenario) -> Fleet:
    """A setting of its own wins over the same one in `vllm_args`."""
    line = parse_vllm_args(scenario.vllm_args)
    warnings = []
    if line.unmodelled:
        warnings.append(f"These flags of vLLM are not modelled: {', '.join(line.unmodelled)}.")
    own = {
        name: value
        for name in EngineSettings.__struct_fields__
        if (value := getattr(scenario, name)) is not None
    }
    for name, value in own.items():
        if getattr(line.settings, name) not in (None, value):
            warnings.append(
                f"{name} is {value}, in place of the {getattr(line.settings, name)} in vllm_args."
            )

    replicas = (scenario.replicas or 1) * (line.data_parallel or 1)
    if replicas > MAX_REPLICAS:
        raise InputError(f"replicas × --data-parallel-size is {replicas:,}; the limit is {MAX_REPLICAS:,}.")
    if (line.data_parallel or 1) > 1:
        warnings.append(f"Each data-parallel rank is simulated as a replica of its own: {replicas} in all.")

    profile = None if scenario.profile is None else load_profile(scenario.profile)
    gpus = scenario.gpus | (profile.devices if profile else {})
    for name in scenario.prices:
        find_gpu(name, gpus)  # A misspelt name must not leave the shipped price in force.
    settings = msgspec.structs.replace(line.settings, **own)
    model, named_gpu, settings = as_measured(profile, scenario.model or line.model, scenario.gpu, settings)
    model = model or load_model(DEFAULT_MODEL)
    gpu_name, gpu = find_gpu(named_gpu or DEFAULT_GPU, gpus)
    deployment = deploy(model, gpu_name, gpu, settings, profile)
    if deployment.engine.prefix_cache and not deployment.engine.full_groups:
        warnings.append(
            f"Every layer of {model.name} has a sliding window; prefix hits are not modelled for that."
        )
    price = find_price(gpu_name, scenario.prices) if scenario.price is None else Price(scenario.price)
    return Fleet(deployment, replicas, price, (*deployment.warnings, *warnings))
