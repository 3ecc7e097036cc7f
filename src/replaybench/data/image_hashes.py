"""Hashes of images, by which saved weights remember what they were trained on."""

import hashlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

ImageHashes = dict[str, list[str]]
"""Short hashes of images, by the size in pixels at which they were stored."""
MAX_IMAGES = 2048  # of one run, evenly spread


def pixel_hash(image: np.ndarray) -> bytes:
    """Return the SHA-256 of an image, uint8 [side, side, 3]."""
    return hashlib.sha256(image.data).digest()


def short_hash(sha256: bytes) -> str:
    """Shorten a `pixel_hash` to the form that is saved with weights."""
    return sha256[:7].hex()


def hash_training_images(
    images: np.ndarray, ids: np.ndarray, earlier: Mapping[str, Sequence[str]]
) -> ImageHashes:
    """Hash a sample of the images in `ids`, and add the `earlier` hashes of the initial weights."""
    rows, side = np.unique(ids % len(images)), str(images.shape[1])
    step = max(1, math.ceil(len(rows) / MAX_IMAGES))
    hashes = {short_hash(pixel_hash(images[row])) for row in rows[::step]}
    merged = {key: list(values) for key, values in earlier.items()}
    merged[side] = sorted(hashes.union(earlier.get(side, ())))
    return merged
