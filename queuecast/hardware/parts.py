"""What the what-ifs add to one replica."""

from dataclasses import dataclass

from queuecast.hardware.power import Draw
from queuecast.hardware.speculation import Drafts
from queuecast.hardware.timing import Timing


@dataclass(frozen=True, slots=True)
class Tier:
    blocks: int
    block_s: float
    """To bring one back to the GPUs."""


@dataclass(frozen=True, slots=True)
class Tiers:
    cpu: Tier
    ssd: Tier
    latency_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Parts:
    timing: Timing
    """In place of the deployment's, which knows nothing of drafts."""
    drafts: Drafts | None = None
    tiers: Tiers | None = None
    draw: Draw | None = None
