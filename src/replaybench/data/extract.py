"""Encode a store's training images, in bounded memory, going on from wherever it was stopped."""

import logging
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from replaybench.data.encoders import Encoder
from replaybench.data.features import FORMAT
from replaybench.files import read_json, replacing, write_json

log = logging.getLogger(__name__)
SAVE_SECONDS = 30


def extract(images: np.ndarray, encoder: Encoder, target: Path, partial: Path) -> None:
    """`partial` holds the unfinished work; its features.json counts the rows that are safe."""
    array, listing = partial / "features.npy", partial / "features.json"
    about: dict[str, Any] = {
        "format": FORMAT,
        "encoder": encoder.name,
        "side": encoder.side,
        "rows": 0,
        "seconds": 0,
    }
    if resumed := listing.exists() and array.exists():
        about = read_json(listing, "progress file", FORMAT, f"Delete {partial} and run again.")
    partial.mkdir(parents=True, exist_ok=True)
    shape = len(images), encoder(images[:1]).shape[1]
    vectors = np.lib.format.open_memmap(array, "r+" if resumed else "w+", np.float32, shape)
    saved = time.monotonic()
    for start in range(about["rows"], len(images), encoder.batch):
        end = min(start + encoder.batch, len(images))
        vectors[start:end] = encoder(images[start:end])
        if (clock := time.monotonic()) - saved >= SAVE_SECONDS or end == len(images):
            vectors.flush()
            seconds, saved = round(about["seconds"] + clock - saved, 3), clock
            about |= {"rows": end, "seconds": seconds, "device": encoder.device.type}
            write_json(listing, about)
            log.info("%s: encoded %d of %d images", target.name, end, len(images))
    with replacing(target, partial.parent) as whole:
        shutil.move(partial, whole)
