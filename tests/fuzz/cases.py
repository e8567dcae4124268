"""What the fuzz tests share. They are seeded; QUEUECAST_FUZZ=50 makes each fifty times as long, on fresh draws."""

import json
import os
from copy import deepcopy
from itertools import pairwise

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

TIMES = int(os.environ.get("QUEUECAST_FUZZ", "1"))

SCRAPS = [
    *(bytes([byte]) for byte in b"\0\n\r\t\",;.:{}[]=#'\\-019 \xff"),
    *(b"", b"e400", b"e30", b"9" * 25, b"NaN", b"null", b"inf", b"\\ud83d", b"\\u0000", "²".encode()),
]
ODD_VALUES = [
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        2**31,
        2**63,
        10**400,
        0.5,
        -0.5,
        1e-320,
        1e308,
        float("inf"),
        float("nan"),
    ),
    *("", " ", "1", "x", "\0", "\ud83d", "~nobody-at-all", "x" * 5000, [], [[]], [None], [-1], {}, {"": {}}),
]


def rounds(count):
    return settings(
        max_examples=count * TIMES,
        derandomize=TIMES == 1,
        database=None,
        phases=[Phase.explicit, Phase.generate],  # A seed does not shrink.
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def seeds():
    """Choices made by a seeded generator are spread evenly, and cost far less than a strategy's."""
    return st.randoms(use_true_random=True)


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        content = content[:at] + rng.choice(SCRAPS) + content[at + rng.choice([0, 0, 1, 4]) :]
    return content


def altered(document, rng):
    """Still well formed, with a value or two replaced by odd ones, or gone."""
    document = deepcopy(document)
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(list(_places(document)) or [({0: 0}, 0)])
        if rng.random() < 0.1:
            del holder[key]
        else:
            holder[key] = deepcopy(rng.choice(ODD_VALUES))
    return document


def spoilt(document, rng):
    if rng.random() < 0.2:
        return damaged(json.dumps(document).encode(), rng)
    return json.dumps(altered(document, rng)).encode()


def cut(content, rng):
    """Into pieces, at any bytes."""
    count = min(rng.choice([1, 3, 30, 300]), len(content))
    ends = sorted(rng.sample(range(len(content)), count))
    return [content[start:end] for start, end in pairwise([0, *ends, len(content)]) if end > start]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from _places(value[key])
