"""A reversible filter that makes a store's images compress better than they do as PNG.

Red and blue become differences from green, and each value a difference from what its left, upper
and upper-left neighbours predict. All arithmetic is modulo 256, so the size stays the same.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from replaybench.util.files import replacing

SUFFIX = ".residuals"
VALUES_AT_A_TIME = 1 << 22


def filtered(file: Path) -> Iterator[bytes]:
    """The bytes of an images file: its header as it is, and then blocks of colour planes."""
    images = np.load(file, mmap_mode="r")
    yield _header(file, images)
    for rows in _blocks(images):
        planes = np.moveaxis(images[rows], 3, 0).copy()
        planes[::2] -= planes[1]
        for axis in 2, 3:
            planes = np.diff(planes, axis=axis, prepend=np.uint8(0))
        yield planes.tobytes()


def restore(file: Path) -> None:
    """Turn a filtered file back into the images file beside it."""
    residuals = np.load(file, mmap_mode="r")
    with replacing(file.with_suffix("")) as partial, partial.open("wb") as out:
        out.write(_header(file, residuals))
        for rows in _blocks(residuals):
            block = residuals[rows]
            planes = block.reshape(3, *block.shape[:3])
            planes = planes.cumsum(2, np.uint8).cumsum(3, np.uint8)
            planes[::2] += planes[1]
            out.write(np.moveaxis(planes, 0, 3).tobytes())
    file.unlink()


def _header(file: Path, images: np.ndarray) -> bytes:
    with file.open("rb") as opened:
        return opened.read(file.stat().st_size - images.nbytes)


def _blocks(images: np.ndarray) -> Iterator[slice]:
    count = max(1, VALUES_AT_A_TIME // images[0].size)
    return (slice(start, start + count) for start in range(0, len(images), count))
