"""Cut a small dataset cache out of a full one, for a smoke test."""

from pathlib import Path

import numpy as np

from replaybench.data.cache import SPLITS, DatasetCache, by_label
from replaybench.data.image_hashes import pixel_hash
from replaybench.data.integrity import fingerprint, with_held
from replaybench.data.writer import write_cache


def write_sample(
    full: DatasetCache, folder: Path, classes: int, periods: int, per_class: int
) -> None:
    """Write `per_class` training images and one test image of each of the largest classes.

    With `periods`, time is cut into that many spans, each span gets as many images, and an image's
    time becomes its span's number. One training image of each class and span is for validation.
    """
    largest = np.argsort(-np.bincount(full.labels["train"]), kind="stable")[:classes]
    kept = np.sort(largest)
    images, labels, times = {}, {}, {}
    for split in SPLITS:
        spans, count = _spans(full, split, periods), per_class if split == "train" else 1
        groups = []
        for of_class in by_label(full.labels[split], kept):
            groups += [of_class[spans[of_class] == span][:count] for span in range(max(1, periods))]
        rows = np.concatenate(groups)
        images[split] = full.images[split][rows]
        labels[split] = np.searchsorted(kept, full.labels[split][rows]).tolist()
        if periods:
            times[split] = spans[rows].astype(float).tolist()
        if split == "train":
            sizes = np.array([len(group) for group in groups])
            held = (np.cumsum(sizes)[sizes > 1] - 1).tolist()
    hashes = {split: map(pixel_hash, images[split]) for split in SPLITS}
    content = with_held(fingerprint(labels, hashes, times), held)
    folder.mkdir()
    names = [full.class_names[label] for label in kept]
    write_cache(folder, {"content": content}, names, images, labels, times, held)


def _spans(full: DatasetCache, split: str, periods: int) -> np.ndarray:
    """Return each row's span of time. The spans share the training images' times equally."""
    if not periods:
        return np.zeros(len(full.labels[split]), int)
    shares = np.array_split(np.unique(full.times["train"]), periods)
    return np.searchsorted([share[-1] for share in shares[:-1]], full.times[split])
