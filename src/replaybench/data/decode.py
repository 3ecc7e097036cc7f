"""Decode every image of a dataset once, and keep its hash and its near-duplicates."""

import pickle
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from replaybench.data import near_copies
from replaybench.data.image_hashes import pixel_hash
from replaybench.data.readers.layouts import open_dataset
from replaybench.data.readers.pictures import BadPictureError, describe, squares
from replaybench.data.readers.questions import open_question
from replaybench.data.readers.table import DatasetCopy
from replaybench.data.splitting import Row
from replaybench.data.variations import with_domains
from replaybench.errors import ReplaybenchError, is_disk_full
from replaybench.settings.datasets import DATASETS, MOST_CLASSES, Source

MIN_BRIGHTNESS = 16  # of 255: a dataset with no brighter pixel is on some other scale
MAX_LISTED = 12  # classes or errors in one message
UNREADABLE = (
    *(ValueError, KeyError, IndexError, EOFError, OSError, zlib.error),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile),
)


@dataclass
class Images:
    """What is known of a dataset's images once they have been decoded."""

    copy: DatasetCopy
    rows: dict[str | None, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """Sorted rows, by split; under None if the split has still to be drawn."""
    names: list[str] = field(default_factory=list)
    """Where the user finds each image, in reading order."""
    hashes: list[bytes] = field(default_factory=list)
    """The hash of each image's stored pixels, in reading order."""
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many images have each width and height."""
    near_copies: dict[int, int] = field(default_factory=dict)
    """Maps the position of each image that has near-duplicates to one that they all share."""


def decode_images(source: Source, path: Path, pixel_file: BinaryIO | None = None) -> Images:
    """Decode the dataset at `path`, and write its pixels to any `pixel_file` in reading order."""
    named = DATASETS.get(source.dataset)
    try:
        with open_dataset(source, path) as copy, tempfile.TemporaryFile() as scratch:
            if len(copy.class_names) > MOST_CLASSES:
                raise ReplaybenchError(
                    f"{path} has {len(copy.class_names):,} classes; the limit is {MOST_CLASSES:,}. "
                    "Check that its labels are classes, and not ids."
                )
            images = Images(with_domains(copy, named) if named and named.variation else copy)
            _decode(images, source, path, pixel_file, near_copies.Thumbnails(scratch))
    except UNREADABLE as error:
        if is_disk_full(error):
            raise
        raise ReplaybenchError(f"cannot read {path}: {error}. Use a whole copy.") from error
    return images


def _decode(
    images: Images,
    source: Source,
    path: Path,
    pixel_file: BinaryIO | None,
    thumbnails: near_copies.Thumbnails,
) -> None:
    copy, is_users = images.copy, source.dataset not in DATASETS
    errors, blank, brightest = [], [], 0
    for position, (split, label, picture) in enumerate(copy.items):
        if copy.question and split is None and is_users:
            raise open_question(path, copy.question)
        will_be_split = split is None or (split == "train" and source.validating)
        needs_thumbnail = will_be_split and source.near_copies and is_users
        sides = (*source.sides, near_copies.SIDE) if needs_thumbnail else source.sides
        try:
            by_side, size = squares(picture, sides)
        except BadPictureError as error:
            errors.append(error.reason)
            continue
        pixels, name = by_side[source.side], describe(picture, position)
        if pixel_file:
            pixel_file.write(pixels.data)
        if needs_thumbnail:
            thumbnails.add(position, by_side[near_copies.SIDE])
        darkest, lightest = int(pixels.min()), int(pixels.max())
        brightest = max(brightest, lightest)
        if lightest - darkest < 3:
            blank.append(name)
        hashes = [pixel_hash(by_side[side]) for side in source.sides]
        time = copy.times[position] if copy.times else 0.0
        images.rows[split].append(Row(label, hashes[-1], time, position))
        images.hashes.append(hashes[0])
        images.names.append(name)
        images.sizes[size] += 1

    if len(errors) == 1:
        raise BadPictureError(errors[0])
    if errors:
        heading = f"{len(errors)} images cannot be used. Replace or remove them."
        raise ReplaybenchError("\n  ".join([heading, *errors[:MAX_LISTED]]))
    if images.names and brightest < MIN_BRIGHTNESS:
        raise ReplaybenchError(
            f"the images of {path} come out blank: the brightest pixel is {brightest} of 255. "
            "Scale them to fill the range of their 8 or 16 bits."
        )
    if blank:
        copy.notes.append(f"{len(blank)} images are blank at {source.side} px, such as {blank[0]}")
    for rows in images.rows.values():
        rows.sort()
    compared = images.rows[None] or images.rows["train"]
    images.near_copies = thumbnails.groups((row.position, row.label) for row in compared)
