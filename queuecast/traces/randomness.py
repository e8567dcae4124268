"""A random stream for each subsystem, so that a change in one leaves the others' draws alone."""

import zlib

import numpy as np

from queuecast.files.errors import InputError


# The annotation is quoted, since NumPy loads its random module on first use.
def stream(seed: int, name: str) -> "np.random.Generator":
    if seed < 0:
        raise InputError(f"seed is {seed}; expected a whole number, 0 or more.")
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
