"""Decode a picture, and resize it to a square of RGB bytes."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from replaybench.errors import ReplaybenchError

ROTATIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BadPictureError(ReplaybenchError):
    """An image cannot be decoded."""

    def __init__(self, reason: str):
        super().__init__(f"{reason}. Replace or remove it.")
        self.reason = reason


class Packed(NamedTuple):
    """An image inside a larger file: its pixels, or a picture file's bytes."""

    place: str
    content: np.ndarray | bytes


Picture = np.ndarray | Path | Packed


def describe(picture: Picture, number: int) -> str:
    """Return where the user can find a picture. `number` is its position in the dataset."""
    if isinstance(picture, Packed):
        return picture.place
    return str(picture) if isinstance(picture, Path) else f"image {number}"


def square(picture: Picture, side: int) -> np.ndarray:
    """Return uint8 [side, side, 3], scaled by the picture's shorter side and cut in the middle."""
    return squares(picture, [side])[0][side]


def squares(
    picture: Picture, sides: Iterable[int]
) -> tuple[dict[int, np.ndarray], tuple[int, int]]:
    """Decode a picture once, and return its square at each side, and its own width and height."""
    content = picture.content if isinstance(picture, Packed) else picture
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content)
        if image.mode == "RGBA":  # an array's fourth channel may be infrared
            colours = image.convert("RGB")
            image = _without_transparency(image) if _is_flat(colours) else colours
    else:
        image = _decode(content, describe(picture, 0))
    found = {}
    for side in set(sides):
        fitted = image
        if image.size != (side, side):
            fitted = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
        found[side] = np.asarray(fitted if fitted.mode == "RGB" else fitted.convert("RGB"))
    return found, image.size


def _is_flat(image: Image.Image) -> bool:
    return image.getcolors(1) is not None


def _without_transparency(image: Image.Image) -> Image.Image:
    """Put a picture on white; or on black, if white would hide all of it."""
    image = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if _is_flat(on_white) and not _is_flat(image.getchannel("A")):
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")
    return on_white.convert("RGB")


def _upright(file: Path | BinaryIO) -> Image.Image:
    """Apply the EXIF orientation. Pillow's `exif_transpose` fails on malformed other tags."""
    with Image.open(file) as image:
        image.load()
        turn = ROTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        return image.copy() if turn is None else image.transpose(turn)


def _decode(content: Path | bytes, place: str) -> Image.Image:
    try:
        with warnings.catch_warnings():  # of odd tags, and of large sizes within the limit
            warnings.simplefilter("ignore")
            image = _upright(io.BytesIO(content) if isinstance(content, bytes) else content)
        if image.mode.startswith("I;16"):  # convert() would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its 32-bit values have no known range")
        if image.has_transparency_data:
            return _without_transparency(image)
        return image if image.mode == "RGB" else image.convert("RGB")
    except Image.DecompressionBombError as error:
        raise BadPictureError(f"{place} has over 178 million pixels") from error
    except Exception as error:  # each format's reader fails in its own way
        cause = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise BadPictureError(f"cannot read {place}: {cause}") from error
