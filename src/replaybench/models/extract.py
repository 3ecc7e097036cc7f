"""Store a frozen encoder's features of a dataset, in bounded memory, and resumably."""

import logging
import os
import shutil
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from replaybench.data.cache import DatasetCache, by_label, held_out
from replaybench.data.features import FORMAT
from replaybench.models.encoders import Encoder
from replaybench.util.files import read_json, replacing, write_json

log = logging.getLogger(__name__)
SAVE_SECONDS = 30


class ImageSubset:
    """The first images of each class, indexed like one array of training and then test images.

    It includes the images that a validation run with the same limits would use.
    """

    def __init__(
        self, cache: DatasetCache, train_per_class: int | None, test_per_class: int | None
    ):
        self.train, self.test = cache.images["train"], cache.images["test"]
        labels = np.arange(len(cache.class_names))
        rows = []
        for ids in by_label(cache.labels["train"], labels):
            validation = held_out(ids, cache.held)
            training = np.setdiff1d(ids, validation)[:train_per_class]
            rows.append(np.union1d(ids[:train_per_class], np.union1d(validation, training)))
        for ids in by_label(cache.labels["test"], labels):
            rows.append(len(self.train) + ids[:test_per_class])
        self.rows = np.concatenate(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> np.ndarray:
        rows, count = self.rows[span], len(self.train)
        return np.concatenate(
            [self.train[rows[rows < count]], self.test[rows[rows >= count] - count]]
        )


def extract(
    images: np.ndarray | ImageSubset, encoder: Encoder, target: Path, partial: Path
) -> None:
    """Encode the images into the folder `target`, as features.npy and features.json.

    Until it is complete the work lies in `partial`, whose features.json counts the rows that are on
    disk. A later call resumes from there.
    """
    array, listing = partial / "features.npy", partial / "features.json"
    about: dict[str, Any] = {
        "format": FORMAT,
        "encoder": encoder.name,
        "side": encoder.side,
        "precision": encoder.precision,
        "revision": encoder.revision,
        "rows": 0,
        "seconds": 0,
    }
    earlier = {}
    if listing.exists() and array.exists():
        earlier = read_json(listing, "progress file", FORMAT, f"Delete {partial} and run again.")
    if earlier and earlier.get("precision", "fp32") != encoder.precision:  # begun on other hardware
        earlier = {}
    if earlier.get("revision", encoder.revision) != encoder.revision:
        earlier = {}
    about |= earlier
    partial.mkdir(parents=True, exist_ok=True)
    rows, count = np.arange(len(images)), len(images)
    if isinstance(images, ImageSubset):  # the other rows stay 0
        rows, count = images.rows, len(images.train) + len(images.test)
    shape = count, encoder(images[:1]).shape[1]
    vectors = np.lib.format.open_memmap(array, "r+" if earlier else "w+", np.float32, shape)
    if hasattr(os, "posix_fallocate"):  # or a full disk would kill the process without a word
        with array.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, array.stat().st_size)
    saved = time.monotonic()
    for start in range(about["rows"], len(images), encoder.batch):
        end = min(start + encoder.batch, len(images))
        vectors[rows[start:end]] = encoder(images[start:end])
        now = time.monotonic()
        if now - saved >= SAVE_SECONDS or end == len(images):
            vectors.flush()
            seconds = round(about["seconds"] + now - saved, 3)
            saved = now
            about |= {"rows": end, "seconds": seconds, "device": encoder.device.type}
            write_json(listing, about)
            log.info("%s: encoded %d of %d images", target.name, end, len(images))
    write_json(listing, about | {"checksum": zlib.crc32(vectors.data)})
    with replacing(target, partial.parent) as whole:
        shutil.move(partial, whole)
