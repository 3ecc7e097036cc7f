"""Open a dataset cache: a dataset as memory-mapped arrays. docs/formats.md has the files."""

from pathlib import Path

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.util.files import read_json, write_json

FORMAT = 2
"""The newest format. A cache without the file HELD is written as format 1."""
HELD = "train_held.npy"
SPLITS = ("train", "test")
VALIDATION_SHARE = 10  # one training image in this many


class DatasetCache:
    """A converted dataset, read from disk as it is needed.

    `images`, `labels` and any `times` are dictionaries by split. `images[split]` is uint8
    [n, side, side, 3], sorted by label and then by a hash. `class_names` has each label's name.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        fix = f"Delete {folder} and run again to rebuild it."
        about = read_json(folder / "store.json", "dataset cache", FORMAT, fix)
        self.class_names: list[str] = about["class_names"]
        self.content: str = about["content"]
        self.mean: list[float] = about["mean"]
        self.std: list[float] = about["std"]
        try:
            # Copy-on-write: processes share the pages, and torch accepts the array as writable.
            self.images = {s: np.load(folder / f"{s}_images.npy", mmap_mode="c") for s in SPLITS}
            self.labels = {s: np.load(folder / f"{s}_labels.npy") for s in SPLITS}
            self.times = {
                s: np.load(folder / f"{s}_times.npy") for s in SPLITS if about.get("timed")
            }
            self.held: np.ndarray | None = np.load(folder / HELD) if about["format"] > 1 else None
            """The training rows for validation, unless they are each class's last tenth."""
        except (OSError, ValueError, EOFError) as error:
            raise ReplaybenchError(f"dataset cache {folder} is damaged ({error}). {fix}") from error


def write_noise(folder: Path, train_images: int, test_images: int) -> DatasetCache:
    """Write and open a cache with ten classes of random 32 px images, for timing."""
    rng = np.random.default_rng(0)
    for split, count in zip(SPLITS, (train_images, test_images), strict=True):
        images = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        np.save(folder / f"{split}_images.npy", images)
        np.save(folder / f"{split}_labels.npy", np.arange(count) * 10 // count)
    about = {"format": 1, "content": "noise", "class_names": list("0123456789")}
    write_json(folder / "store.json", about | {"mean": [0.5] * 3, "std": [0.29] * 3})
    return DatasetCache(folder)


def by_label(labels: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """Return the row numbers of each wanted label, in rising order."""
    rows = np.argsort(labels, kind="stable")
    starts, ends = np.searchsorted(labels[rows], [wanted, wanted + 1])
    return [rows[start:end] for start, end in zip(starts, ends, strict=True)]


def held_out(rows: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
    """Return those of one class's training rows that validate. `held` is `DatasetCache.held`."""
    if held is not None:
        return np.intersect1d(rows, held)
    return rows[-max(1, len(rows) // VALIDATION_SHARE) :]
