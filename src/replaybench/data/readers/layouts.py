"""Read the layouts in which datasets are published."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from replaybench.data.readers.arrays import read_arrays
from replaybench.data.readers.folders import (
    files_below,
    folder_table,
    has_split_folders,
    image_suffixes,
    images_below,
    subfolders,
)
from replaybench.data.readers.listings import read_listing
from replaybench.data.readers.pickles import MINI_IMAGENET_TEST_IMAGES, read_pickle
from replaybench.data.readers.pictures import DatasetCopy, Item
from replaybench.data.readers.split_lists import CUB_FILES, read_cub, read_split_lists
from replaybench.data.readers.splits import TRAIN_NAMES
from replaybench.data.readers.spreadsheet import SUFFIXES
from replaybench.data.readers.table import ImageTable, interpret
from replaybench.data.readers.unused_tables import unread_among, unread_beside
from replaybench.settings.datasets import Source
from replaybench.util.files import walk

SINGLE_FILES = ".parquet", ".npz", *SUFFIXES


def read_file(file: Path, source: Source, class_names: Sequence[str] = ()) -> DatasetCopy:
    """Read a dataset that is given as one of the SINGLE_FILES."""
    if file.suffix.lower() == ".parquet":
        from replaybench.data.readers.parquet import read_parquet

        table = read_parquet(file, [file])
    elif file.suffix.lower() == ".npz":
        table = read_arrays(file)
    else:
        table = read_listing(file, source)
    return _interpreted(table, [], source, class_names)


def read_layout(root: Path, source: Source, class_names: Sequence[str] = ()) -> DatasetCopy:
    """Recognise what `root` holds, looking through any folders that merely wrap it."""
    top, beside = root, list[Path]()
    while not (found := _published(root, class_names) or _listed(root, source)):
        if len(inner := subfolders(root)) != 1 or inner[0].name.lower() in TRAIN_NAMES:
            table = folder_table(root, source, beside)
            return _interpreted(table, files_below(top), source, class_names)
        beside += sorted(file for file in root.glob("[!.]*") if not file.is_dir())
        root = inner[0]
    if isinstance(found, ImageTable):
        found = _interpreted(found, files_below(top), source, class_names)
    if beside:
        examples = ", ".join(file.name for file in beside[:3])
        found.notes.append(f"Left out {len(beside)} files that are in no class, such as {examples}")
    return found


def _interpreted(
    table: ImageTable, files: Iterable[str], source: Source, class_names: Sequence[str]
) -> DatasetCopy:
    """`files` are all that came with the table."""
    unread = [*table.unread, *unread_among(files, table.read, table.paths)]
    if source.path and not source.group:
        unread += unread_beside(Path(source.path), table.paths, table.labels)
    return interpret(replace(table, unread=unread), source, class_names)


def _published(root: Path, class_names: Sequence[str]) -> DatasetCopy | None:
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
        return DatasetCopy("idx", list(class_names or map(str, range(10))), _idx(root))
    return None


def _listed(root: Path, source: Source) -> ImageTable | None:
    if tables := _parquet_files(root):
        from replaybench.data.readers.parquet import read_parquet

        return read_parquet(root, tables)
    if all((root / name).is_file() for name in CUB_FILES):
        return read_cub(root, source)
    if has_split_folders(root) or source.split_folders:
        return None
    if table := read_split_lists(root, source):
        return table
    file = _lone_table(root)
    return read_listing(file, source) if file else None


def _lone_table(root: Path) -> Path | None:
    """A folder's one CSV, if its images are in no class folders."""
    tables = [file for file in root.glob("[!.]*") if file.suffix.lower() in SUFFIXES]
    if len(tables) == 1 and len({Path(path).parent for path in images_below(root)}) == 1:
        return tables[0]
    return None


def _parquet_files(root: Path) -> list[Path]:
    """Those of a folder that holds no images, beyond a hub's few illustrations at its top."""
    tables, suffixes = [], image_suffixes()
    for file in map(Path, walk(root)):
        steps = file.relative_to(root).parts
        if any(step.startswith(".") for step in steps):
            continue
        if file.suffix.lower() == ".parquet":
            tables.append(file)
        elif file.suffix.lower() in suffixes and len(steps) > 1:
            return []
    return tables


def read_digits() -> DatasetCopy:
    """scikit-learn's 8x8 digits, four times as large. Every fifth of a class is for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images.astype(int) * 255 // 16).astype(np.uint8).repeat(4, 1).repeat(4, 2)
    items = [(None, int(label), image) for label, image in zip(digits.target, pixels, strict=True)]
    return DatasetCopy("bundled", [str(digit) for digit in range(10)], items)


def _cifar(root: Path, meta: str, files: dict[str, list[str]], prefix: str) -> DatasetCopy:
    def items() -> Iterator[Item]:
        for split, names in files.items():
            for name in names:
                batch = read_pickle(root / name)
                images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                for label, image in zip(batch[f"{prefix}labels"], images, strict=True):
                    yield split, label, image

    return DatasetCopy("batches", read_pickle(root / meta)[f"{prefix}label_names"], items())


def _tiny_imagenet(root: Path) -> DatasetCopy:
    """Labels follow the sorted ids. `val` is the test set, since `test` has no labels."""
    names = sorted((root / "wnids.txt").read_text().split())
    items: list[Item] = [
        ("train", label, file)
        for label, name in enumerate(names)
        for file in (root / "train" / name / "images").glob("[!.]*")
    ]
    for line in filter(None, (root / "val" / "val_annotations.txt").read_text().splitlines()):
        file, name = line.split()[:2]
        items.append(("test", names.index(name), root / "val" / "images" / file))
    return DatasetCopy("folder", names, items)


def _mini_imagenet(root: Path) -> DatasetCopy:
    """The few-shot splits' classes, joined. The first 100 images of each are its test set."""
    names: list[str] = []
    items: list[Item] = []
    for part in ("train", "val", "test"):
        file = root / f"mini-imagenet-cache-{part}.pkl"
        if part == "val" and not file.exists():  # as learn2learn's copy names it
            file = root / "mini-imagenet-cache-validation.pkl"
        cache = read_pickle(file)
        for name, rows in sorted(cache["class_dict"].items(), key=lambda item: min(item[1])):
            for rank, row in enumerate(sorted(rows)):
                split = "test" if rank < MINI_IMAGENET_TEST_IMAGES else "train"
                items.append((split, len(names), cache["image_data"][row]))
            names.append(str(name))
    return DatasetCopy("pickles", names, items)


def _idx(root: Path) -> Iterator[Item]:
    for split, stem in (("train", "train"), ("test", "t10k")):
        labels = _idx_array(root, f"{stem}-labels?idx1-ubyte*").tolist()
        images = _idx_array(root, f"{stem}-images?idx3-ubyte*")
        for label, image in zip(labels, images, strict=True):
            yield split, label, image


def _idx_array(root: Path, pattern: str) -> np.ndarray:
    file = min((path for path in root.glob(pattern) if path.is_file()), default=None)
    if file is None:
        raise FileNotFoundError(f"it has no {pattern.replace('?', '-').rstrip('*')}.gz")
    raw = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
