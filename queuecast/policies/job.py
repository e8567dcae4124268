"""A request as a policy sees it."""

from msgspec import Struct


class Job(Struct, eq=False, gc=False):
    """What a live server knows of a request when it arrives. The true output length is not among it."""

    id: int
    """Counts up in order of arrival."""
    arrival_s: float
    input_tokens: int
    max_tokens: int = 0
    """0 where the request set none."""
    priority: int = 0
    """vLLM's: lower goes first."""
    tenant: str = ""
    request_class: str = ""
    model: str = ""
    predicted_tokens: float = 0.0
    """The predictor's estimate of the output length."""
