"""Compute a dataset's fingerprint, and check a dataset cache against it."""

import hashlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from replaybench.data.cache import SPLITS, DatasetCache
from replaybench.data.image_hashes import pixel_hash
from replaybench.errors import ReplaybenchError
from replaybench.util.files import digest


def fingerprint(
    labels: Mapping[str, Sequence[int]],
    hashes: Mapping[str, Iterable[bytes]],
    times: Mapping[str, Sequence[float]],
) -> str:
    """Hash a dataset, given each split's labels, pixel hashes and, unless it has none, times."""
    total = hashlib.sha256()
    for split in SPLITS:
        total.update(f"{split} {len(labels[split])}".encode())
        for row, (label, pixels) in enumerate(zip(labels[split], hashes[split], strict=True)):
            time = struct.pack("<d", times[split][row]) if times else b""
            total.update(label.to_bytes(4, "little", signed=True) + pixels + time)
    return total.hexdigest()[:16]


def with_held(fingerprint: str, held: list[int] | None) -> str:
    """Add a cache's list of validation rows, if it has one, to its fingerprint."""
    return fingerprint if held is None else digest([fingerprint, held], 16)


def is_whole(folder: Path) -> bool:
    """Return whether a dataset cache's files still give the fingerprint that it stores."""
    try:
        cache = DatasetCache(folder)
    except ReplaybenchError as error:
        if error.__cause__ is None:  # a newer format, which is no damage
            raise
        return False
    if any(len(times) != len(cache.labels[split]) for split, times in cache.times.items()):
        return False
    try:
        found = fingerprint(
            labels={split: cache.labels[split].astype(int).tolist() for split in SPLITS},
            hashes={split: map(pixel_hash, cache.images[split]) for split in SPLITS},
            times={split: times.tolist() for split, times in cache.times.items()},
        )
    except (ValueError, OverflowError):
        return False
    held = None if cache.held is None else cache.held.tolist()
    if with_held(found, held) != cache.content:
        return False
    return np.allclose(moments(cache.images["train"]), [cache.mean, cache.std], rtol=0, atol=1e-7)


def moments(images: Iterable[np.ndarray]) -> tuple[list[float], list[float]]:
    """Return each channel's mean and standard deviation, on a scale of 0 to 1."""
    sums, count = np.zeros((2, 3)), 0
    for image in images:
        values = image.reshape(-1, 3).T.astype(float, order="C")
        sums += values.sum(1), np.square(values).sum(1)
        count += values.shape[1]
    mean, square_mean = sums / count
    return (mean / 255).tolist(), (np.sqrt(square_mean - mean**2) / 255).tolist()
