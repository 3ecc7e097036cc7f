"""One generator per purpose, so that no draw can disturb another."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, *more: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), len(more), *more, seed])
