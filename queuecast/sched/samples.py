"""One metric from a server's /metrics page."""

import re
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample


def samples(page: bytes, name: str) -> list[Sample]:
    """Only its own lines are parsed: the page is long, and another metric's faults should do no harm."""
    lines = b"".join(re.findall(rb"\n%b[{ ].*" % name.encode(), b"\n" + page)).decode(errors="replace")
    with suppress(ValueError, IndexError):
        return [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
    return []
