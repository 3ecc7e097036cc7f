"""A store's fingerprint, and the check that its files still give it."""

import hashlib
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from replaybench.data.cache import SPLITS, DatasetCache
from replaybench.errors import ReplaybenchError
from replaybench.util.files import digest


def fingerprint(
    splits: Iterable[tuple[str, int, Iterable[tuple[int, bytes, float | None]]]],
) -> str:
    """Of each split's name, size and rows: a label, the pixels' SHA-256 and any time."""
    whole = hashlib.sha256()
    for name, count, rows in splits:
        whole.update(f"{name} {count}".encode())
        for label, pixel_hash, time in rows:
            when = b"" if time is None else struct.pack("<d", time)
            whole.update(int(label).to_bytes(4, "little", signed=True) + pixel_hash + when)
    return whole.hexdigest()[:16]


def with_held(fingerprint: str, held: list[int] | None) -> str:
    """A store that names its own validation rows is other data."""
    return fingerprint if held is None else digest([fingerprint, held], 16)


def is_whole(folder: Path) -> bool:
    try:
        store = DatasetCache(folder)
    except ReplaybenchError as error:
        if error.__cause__ is None:  # a newer format, which is no damage
            raise
        return False

    def rows(split: str) -> Iterable[tuple[int, bytes, float | None]]:
        hashes = (hashlib.sha256(image.data).digest() for image in store.images[split])
        times = store.times[split].tolist() if store.times else [None] * len(store.labels[split])
        return zip(store.labels[split].tolist(), hashes, times, strict=True)

    try:
        found = fingerprint((split, len(store.labels[split]), rows(split)) for split in SPLITS)
    except (ValueError, OverflowError):
        return False
    held = None if store.held is None else store.held.tolist()
    return with_held(found, held) == store.content and np.allclose(
        moments(store.images["train"]), [store.mean, store.std], rtol=0, atol=1e-7
    )


def moments(images: Iterable[np.ndarray]) -> tuple[list[float], list[float]]:
    """The channels' mean and deviation, on a scale of 0 to 1."""
    sums, count = np.zeros((2, 3)), 0
    for image in images:
        values = image.reshape(-1, 3).T.astype(float, order="C")
        sums += values.sum(1), np.square(values).sum(1)
        count += values.shape[1]
    mean, square_mean = sums / count
    return (mean / 255).tolist(), (np.sqrt(square_mean - mean**2) / 255).tolist()
