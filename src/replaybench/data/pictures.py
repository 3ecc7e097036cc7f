"""What every reader yields, and how a picture becomes a square of RGB bytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from replaybench.errors import ReplaybenchError

Item = tuple[str | None, int, np.ndarray | Path]
"""Split ("train", "test", or None if the copy has no split), label, and pixels or their file."""


@dataclass(frozen=True)
class Copy:
    layout: str
    class_names: list[str]
    items: Iterable[Item]


def square(picture: np.ndarray | Path, side: int) -> np.ndarray:
    """uint8 [side, side, 3]. Another shape is scaled by its shorter side and cut in the middle."""
    if isinstance(picture, np.ndarray) and picture.shape == (side, side, 3):
        return np.ascontiguousarray(picture)
    image = _decode(picture) if isinstance(picture, Path) else Image.fromarray(picture)
    if image.size != (side, side):
        image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("RGB"))


def _decode(file: Path) -> Image.Image:
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):  # convert() would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no known range")
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ReplaybenchError(f"cannot read {file}: {error}. Replace or remove it.") from error
