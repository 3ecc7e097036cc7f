"""Short hashes of stored images, by which weights remember what they were trained on."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

ImageHashes = dict[str, list[str]]
"""For each side at which the images were stored."""
MOST = 2048  # of one run's images, evenly spread


def trace(sha256: bytes) -> str:
    return sha256[:7].hex()


def hash_training_images(
    images: np.ndarray, ids: np.ndarray, earlier: Mapping[str, Sequence[str]]
) -> ImageHashes:
    """`earlier` are those of the weights that the run began with."""
    rows, side = np.unique(ids % len(images)), str(images.shape[1])
    chosen = rows[:: max(1, -(-len(rows) // MOST))]
    own = (trace(hashlib.sha256(images[row].data).digest()) for row in chosen)
    return {key: list(each) for key, each in earlier.items()} | {
        side: sorted({*own, *earlier.get(side, ())})
    }
