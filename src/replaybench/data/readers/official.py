"""Read the file formats in which the named datasets are published."""

import gzip
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from replaybench.data.readers.pickles import MINI_IMAGENET_TEST_IMAGES, read_pickle
from replaybench.data.readers.pictures import Picture
from replaybench.data.readers.table import ImageTable

Rows = list[tuple[str, int, Picture]]
"""The split, label and picture of each image."""


def read_official(root: Path, class_names: Sequence[str]) -> ImageTable | None:
    """Read a folder of CIFAR's, Tiny-ImageNet's, MiniImageNet's or MNIST's files, if it is one."""
    if (root / "batches.meta").is_file():
        files = {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}
        return _cifar(root, "batches.meta", files, "")
    if (root / "meta").is_file():
        return _cifar(root, "meta", {"train": ["train"], "test": ["test"]}, "fine_")
    if (root / "wnids.txt").is_file() and (root / "val" / "images").is_dir():
        return _tiny_imagenet(root)
    if (root / "mini-imagenet-cache-train.pkl").is_file():
        return _mini_imagenet(root)
    if any(root.glob("train-images?idx3-ubyte*")):
        return _mnist(root, class_names or "0123456789")
    return None


def read_digits() -> ImageTable:
    """Read scikit-learn's 8 px digits, enlarged to 32 px. They have no split of their own."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images.astype(int) * 255 // 16).astype(np.uint8).repeat(4, 1).repeat(4, 2)
    rows: Rows = [("train", *pair) for pair in zip(digits.target, pixels, strict=True)]
    return _table("bundled", Path("digits"), "0123456789", rows)


def _table(layout: str, root: Path, class_names: Sequence[str], rows: Rows) -> ImageTable:
    names = {str(label): name for label, name in enumerate(class_names)}
    return ImageTable(
        layout=layout,
        where=root,
        pictures=[picture for _, _, picture in rows],
        labels=[str(label) for _, label, _ in rows],
        splits=[split for split, _, _ in rows],
        place=lambda row: f"{root}, image {row}",
        empty_classes=names,
        class_names=names,
    )


def _cifar(root: Path, meta: str, files: dict[str, list[str]], prefix: str) -> ImageTable:
    class_names = read_pickle(root / meta)[f"{prefix}label_names"]
    rows: Rows = []
    for split, names in files.items():
        for name in names:
            batch = read_pickle(root / name)
            images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            rows += [(split, *pair) for pair in zip(batch[f"{prefix}labels"], images, strict=True)]
    return _table("batches", root, class_names, rows)


def _tiny_imagenet(root: Path) -> ImageTable:
    """Labels follow the sorted ids. `val` is the test set, since `test` has no labels."""
    names = sorted((root / "wnids.txt").read_text().split())
    rows: Rows = [
        ("train", label, file)
        for label, name in enumerate(names)
        for file in (root / "train" / name / "images").glob("[!.]*")
    ]
    for line in filter(None, (root / "val" / "val_annotations.txt").read_text().splitlines()):
        file, name = line.split()[:2]
        rows.append(("test", names.index(name), root / "val" / "images" / file))
    return _table("folder", root, names, rows)


def _mini_imagenet(root: Path) -> ImageTable:
    """The few-shot splits' classes, joined. The first 100 images of each are its test set."""
    names: list[str] = []
    rows: Rows = []
    for part in ("train", "val", "test"):
        file = root / f"mini-imagenet-cache-{part}.pkl"
        if part == "val" and not file.exists():  # as learn2learn's copy names it
            file = root / "mini-imagenet-cache-validation.pkl"
        cache = read_pickle(file)
        for name, indices in sorted(cache["class_dict"].items(), key=lambda item: min(item[1])):
            for rank, row in enumerate(sorted(indices)):
                split = "test" if rank < MINI_IMAGENET_TEST_IMAGES else "train"
                rows.append((split, len(names), cache["image_data"][row]))
            names.append(str(name))
    return _table("pickles", root, names, rows)


def _mnist(root: Path, class_names: Sequence[str]) -> ImageTable:
    rows: Rows = []
    for split, stem in (("train", "train"), ("test", "t10k")):
        labels = _idx_array(root, f"{stem}-labels?idx1-ubyte*").tolist()
        images = _idx_array(root, f"{stem}-images?idx3-ubyte*")
        rows += [(split, *pair) for pair in zip(labels, images, strict=True)]
    return _table("idx", root, class_names, rows)


def _idx_array(root: Path, pattern: str) -> np.ndarray:
    file = min((path for path in root.glob(pattern) if path.is_file()), default=None)
    if file is None:
        raise FileNotFoundError(f"it has no {pattern.replace('?', '-').rstrip('*')}.gz")
    raw = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
