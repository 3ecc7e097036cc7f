"""A separate random generator for each purpose, so that no draw can disturb another."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, *more: int) -> np.random.Generator:
    """Return the NumPy generator for a seed, a named purpose and any further indices."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), len(more), *more, seed])
