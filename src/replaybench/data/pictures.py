"""What every reader yields, and how a picture becomes a square of RGB bytes."""

import io
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from replaybench.errors import ReplaybenchError

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")


class Packed(NamedTuple):
    """An image inside a larger file: its pixels, or a picture file's bytes."""

    place: str
    content: np.ndarray | bytes


Picture = np.ndarray | Path | Packed
Item = tuple[str | None, int, Picture]
"""Split ("train", "test", or None if the copy has no split), label and picture."""


@dataclass(frozen=True)
class Copy:
    layout: str
    class_names: list[str]
    items: Iterable[Item]
    notes: list[str] = field(default_factory=list)
    """What was left out."""
    times: Sequence[float] | None = None
    """Of each item."""


def choose_splits(names: Collection[str], where: Path) -> tuple[dict[str, str | None], list[str]]:
    """What each usable split, named in lower case, serves as; and a note of any others."""
    train, test = (
        next((n for n in known if n in names), None) for known in (TRAIN_NAMES, TEST_NAMES)
    )
    if train is None:
        raise ReplaybenchError(
            f"{where} has the splits {', '.join(sorted(names)[:8])}. Name one of them train."
        )
    roles: dict[str, str | None] = {train: "train", test: "test"} if test else {train: None}
    unused = ", ".join(sorted(set(names) - roles.keys()))
    return roles, [f"Left out {unused} in {where}: only two splits are used"] * bool(unused)


def label_order(names: Collection[str], official: Sequence[str] = ()) -> list[str]:
    """Classes named by number, or by the dataset's own class names, keep the official labels."""
    if all(name.isdecimal() for name in names):
        return sorted(sorted(names), key=int)
    rank = {_letters(name): label for label, name in enumerate(official)}
    if sorted(map(_letters, names)) == sorted(rank):
        return sorted(names, key=lambda name: rank[_letters(name)])
    return sorted(names)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def place_of(picture: Picture, number: int) -> str:
    if isinstance(picture, Packed):
        return picture.place
    return str(picture) if isinstance(picture, Path) else f"image {number}"


def square(picture: Picture, side: int) -> np.ndarray:
    """uint8 [side, side, 3]. Another shape is scaled by its shorter side and cut in the middle."""
    content = picture.content if isinstance(picture, Packed) else picture
    if isinstance(content, np.ndarray) and content.shape == (side, side, 3):
        return np.ascontiguousarray(content)
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content)
        image = image.convert("RGB") if image.mode == "RGBA" else image
    else:
        image = _decode(content, place_of(picture, 0))
    if image.size != (side, side):
        image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("RGB"))


def _decode(content: Path | bytes, place: str) -> Image.Image:
    try:
        with warnings.catch_warnings():  # of a size that is large, but within the limit
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(
                io.BytesIO(content) if isinstance(content, bytes) else content
            ) as opened:
                image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):  # convert() would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no known range")
        return image if image.mode == "RGB" else image.convert("RGB")
    except Image.DecompressionBombError as error:
        raise ReplaybenchError(
            f"{place} has over 178 million pixels. Shrink or remove it."
        ) from error
    except (OSError, ValueError, SyntaxError) as error:
        cause = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise ReplaybenchError(f"cannot read {place}: {cause}. Replace or remove it.") from error
