"""Write torch Datasets as Parquet files, which are then read like any other copy of a dataset."""

import hashlib
import io
import itertools
import json
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import torch
from PIL import Image
from pyarrow import parquet
from torch.utils.data import ConcatDataset, Dataset, Subset

from replaybench.config.project import Project
from replaybench.errors import ReplaybenchError
from replaybench.util.files import digest, replacing

ROWS_AT_ONCE = 256
ROUNDING_ERROR = 0.01  # of one of the 255 levels, which is far more than ToTensor leaves


def save_datasets(project: Project, datasets: Sequence[Dataset]) -> Path:
    """Return a folder with the images of a training Dataset and, if given, a test Dataset.

    The folder is named by its content, so it is written once and a changed Dataset gets another.
    """
    splits = dict(zip(("train", "test"), datasets, strict=False))
    names = [_class_names(dataset) for dataset in datasets]
    if names[0] and names[-1] and names[0] != names[-1]:
        raise ReplaybenchError(
            "the training and test Datasets have different `classes`, so a label would have two "
            "meanings. Give both the same classes, in the same order."
        )
    hashes = {split: _item_hashes(dataset, split) for split, dataset in splits.items()}
    folder = project.work / "datasets" / f"{type(datasets[0]).__name__}_{digest([hashes, names])}"
    if not folder.exists():
        with replacing(folder) as partial:
            partial.mkdir()
            for split, dataset in splits.items():
                items = _same_items(dataset, split, hashes[split])
                _write(items, partial / f"{split}.parquet", names[0] or names[-1])
    return folder


def _class_names(dataset: Any) -> list[str]:
    """Return the Dataset's `classes`, as torchvision's have, unless its labels are remapped."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(dataset, ConcatDataset):
        first, *others = map(_class_names, dataset.datasets)
        return first if all(names == first for names in others) else []
    if getattr(dataset, "target_transform", None):
        return []
    names = getattr(dataset, "classes", None)
    return [str(name) for name in names] if isinstance(names, Sequence | np.ndarray) else []


def _item_hashes(dataset: Any, split: str) -> list[str]:
    if not (hasattr(dataset, "__len__") and len(dataset)):
        raise ReplaybenchError(f"the {split} Dataset has no length, or is empty. Give it items.")
    if isinstance(dataset, torch.utils.data.IterableDataset):
        raise ReplaybenchError(f"the {split} Dataset has no index. Give it `__getitem__`.")
    return [_hash(*_item(dataset, split, index)) for index in range(len(dataset))]


def _hash(pixels: np.ndarray, label: int | str) -> str:
    return hashlib.sha256(repr((pixels.shape, label)).encode() + pixels.tobytes()).hexdigest()


def _same_items(dataset: Any, split: str, hashes: list[str]) -> Iterator[tuple[np.ndarray, Any]]:
    """Read every item a second time, and refuse one that has changed."""
    for index, expected in enumerate(hashes):
        item = _item(dataset, split, index)
        if _hash(*item) != expected:
            raise ReplaybenchError(
                f"item {index} of the {split} Dataset differs each time it is read. Remove its "
                "random transforms, and set 'augment' to have training augment the images."
            )
        yield item


def _item(dataset: Any, split: str, index: int) -> tuple[np.ndarray, int | str]:
    item = dataset[index]
    try:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError("is not a pair. Return (image, label)")
        return pixels_of(item[0]), _label(item[1])
    except ValueError as error:
        raise ReplaybenchError(f"item {index} of the {split} Dataset {error}.") from None


def _label(label: Any) -> int | str:
    if isinstance(label, str):
        return str(label)
    try:
        return operator.index(label.item() if hasattr(label, "item") else label)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"has the label {label!r:.60}. Give one integer, or a name") from None


def pixels_of(image: Any) -> np.ndarray:
    """Return an image as [height, width] or [height, width, channels], with nothing lost."""
    if isinstance(image, Image.Image):
        if image.mode in ("I", "F"):
            raise ValueError("has 32-bit pixels, with no known range. Convert them to 8 bits")
        if image.has_transparency_data:
            return np.asarray(image.convert("RGBA"))
        is_plain = image.mode in ("L", "RGB") or image.mode.startswith("I;16")
        return np.asarray(image if is_plain else image.convert("RGB"))
    is_tensor = isinstance(image, torch.Tensor)
    if is_tensor:
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray):
        raise ValueError(f"has a {type(image).__name__}. Give a PIL image, a tensor or an array")
    shape = list(image.shape)
    if len(shape) == 3 and shape[0] in (1, 3) and (is_tensor or shape[2] not in (1, 3)):
        image = image.transpose(1, 2, 0)
    if image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,)] or not image.size:
        raise ValueError(f"has an image of shape {shape}. Give it 1 or 3 channels")
    return _as_bytes(image[..., 0] if image.shape[2:] == (1,) else image)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    levels = values * 255 if values.dtype.kind in "fb" else values
    rounded = np.rint(levels).clip(0, 255)
    if not (abs(levels - rounded) <= ROUNDING_ERROR).all():
        raise ValueError(
            f"has {values.dtype} values from {values.min():.3g} to {values.max():.3g}, which 8 "
            "bits cannot hold. Give integers from 0 to 255, or ToTensor's output with no "
            "transform after it: the run does its own resizing and normalisation"
        )
    return rounded.astype(np.uint8)


def _write(items: Iterator[tuple[np.ndarray, Any]], file: Path, class_names: list[str]) -> None:
    """Write PNG images and their labels. The class names go where Hugging Face keeps them."""
    info = json.dumps({"info": {"features": {"label": {"names": class_names}}}})
    columns = {"image": pyarrow.binary(), "label": pyarrow.string()}
    schema = pyarrow.schema(columns, metadata={"huggingface": info})
    with parquet.ParquetWriter(file, schema) as writer:
        while batch := list(itertools.islice(items, ROWS_AT_ONCE)):
            rows = [{"image": _png(pixels), "label": str(label)} for pixels, label in batch]
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))


def _png(pixels: np.ndarray) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=0)
    return encoded.getvalue()
