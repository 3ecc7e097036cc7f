"""Random masks for CutMix and mixup."""

import math

import numpy as np


def cutmix_box(side: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a mask `[side, side]`: a square of uniform area, centred anywhere, cut at the edges."""
    half = int(side * math.sqrt(rng.random())) // 2
    offsets = np.arange(side) - rng.integers(side, size=(2, 1))
    rows, columns = (-half <= offsets) & (offsets < half)
    return rows[:, None] & columns


def mixup_or_cutmix(side: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the second image's share of each pixel, `[side, side]`: Beta(0.8) for all, or a box."""
    if rng.random() < 0.5:
        return np.full((side, side), rng.beta(0.8, 0.8))
    return cutmix_box(side, rng).astype(float)
