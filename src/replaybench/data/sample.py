"""Cut a few images out of a dataset cache, as a cache of their own."""

import hashlib
from pathlib import Path

import numpy as np

from replaybench.data.cache import FORMAT, HELD, SPLITS, DatasetCache, by_label
from replaybench.data.integrity import fingerprint, moments, with_held
from replaybench.util.files import write_json


def write_sample(
    full: DatasetCache, folder: Path, classes: int, periods: int, per_class: int
) -> None:
    """Write `per_class` training images and one test image of each of the largest classes.

    With `periods`, time is cut into that many spans, each span gets as many images, and an image's
    time becomes its span's number. One training image of each class and span is for validation.
    """
    largest = np.argsort(-np.bincount(full.labels["train"]), kind="stable")[:classes]
    kept = np.sort(largest)
    folder.mkdir()
    listed, held = [], []
    for split in SPLITS:
        spans = _spans(full, split, periods)
        groups = [
            rows[spans[rows] == span][: per_class if split == "train" else 1]
            for rows in by_label(full.labels[split], kept)
            for span in range(max(1, periods))
        ]
        rows = np.concatenate(groups)
        images = full.images[split][rows]
        labels = np.searchsorted(kept, full.labels[split][rows])
        np.save(folder / f"{split}_images.npy", images)
        np.save(folder / f"{split}_labels.npy", labels)
        times = [None] * len(rows)
        if periods:
            times = spans[rows].astype(float).tolist()
            np.save(folder / f"{split}_times.npy", np.array(times))
        hashes = [hashlib.sha256(image.data).digest() for image in images]
        listed.append((split, len(rows), zip(labels.tolist(), hashes, times, strict=True)))
        if split == "train":
            sizes = np.array([len(group) for group in groups])
            held = (np.cumsum(sizes)[sizes > 1] - 1).tolist()
            mean, std = moments(images)
    np.save(folder / HELD, np.array(held, np.int64))
    about = {
        "format": FORMAT,
        "content": with_held(fingerprint(listed), held),
        "class_names": [full.class_names[label] for label in kept],
    }
    write_json(folder / "store.json", about | {"mean": mean, "std": std, "timed": bool(periods)})


def _spans(full: DatasetCache, split: str, periods: int) -> np.ndarray:
    """Each row's span. The spans share the distinct times of the training images equally."""
    if not periods:
        return np.zeros(len(full.labels[split]), int)
    shares = np.array_split(np.unique(full.times["train"]), periods)
    return np.searchsorted([share[-1] for share in shares[:-1]], full.times[split])
