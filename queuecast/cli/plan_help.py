"""The --help of `plan` and `capacity`."""

from queuecast.cli.capacity import FLAGS as CAPACITY_FLAGS
from queuecast.cli.flags import FLAGS
from queuecast.cli.flags_help import described
from queuecast.cli.plan import FLAGS as PLAN_FLAGS

_CHOSEN = ("replicas", "clients", "prefill_", "decode_")

plan = described(PLAN_FLAGS, {name: flag for name, flag in FLAGS.items() if not name.startswith(_CHOSEN)})
capacity = described(
    CAPACITY_FLAGS, {name: flag for name, flag in FLAGS.items() if name not in ("rate", "speedup", "clients")}
)
