"""The flags with which `calibrate` and `validate` are told about the server that was measured."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

Runs = Annotated[
    str,
    Parameter(
        help="Run folders or a folder of them, tables of points, request logs, "
        "the JSON of `vllm bench serve`, or GuideLLM reports."
    ),
]
Plot = Annotated[str | None, Parameter(help="Save a chart of predicted against measured, as .html.")]


@Parameter(name="*", group="The server, where the runs do not say")
@dataclass(frozen=True, kw_only=True)
class ServerFlags:
    model: Annotated[str | None, Parameter(help="A Hugging Face id, or a folder with a config.json.")] = None
    models: Annotated[str | None, Parameter(help="A folder of NAME/config.json, for the runs' models.")] = (
        None
    )
    gpu: Annotated[str | None, Parameter(help="H100, L4 and so on.")] = None
    tp: Annotated[int | None, Parameter(help="GPUs per replica.")] = None
    replicas: Annotated[int | None, Parameter(help="vLLM servers that shared the load.")] = None
    weight_dtype: Annotated[str | None, Parameter(help="If not the checkpoint's own.")] = None
    kv_dtype: Annotated[str | None, Parameter(help="Precision of the KV cache.")] = None
    max_seqs: Annotated[int | None, Parameter(help="Most requests running at once on a replica.")] = None
    max_batched_tokens: Annotated[int | None, Parameter(help="Most tokens computed in one step.")] = None
    kv_tokens: Annotated[int | None, Parameter(help="A replica's KV cache size, from vLLM's log.")] = None
    metrics: Annotated[str | None, Parameter(help="A saved scrape of /metrics, for the KV cache.")] = None
    vllm_version: Annotated[str | None, Parameter(help="The release, as 0.19.0.")] = None
    vllm_args: Annotated[
        str | None, Parameter(help="The `vllm serve` line, for any other setting.", allow_leading_hyphen=True)
    ] = None
    template_tokens: Annotated[
        int | None, Parameter(help="Tokens that a chat template adds to each prompt, if the runs omit them.")
    ] = None
