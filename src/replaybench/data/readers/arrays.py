"""Read an .npz with Keras's or MedMNIST's keys, one image at a time and without pickle."""

import contextlib
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from replaybench.data.readers.pictures import Packed
from replaybench.data.readers.splits import SPLIT_NAMES, choose_splits
from replaybench.data.readers.table import ImageTable
from replaybench.errors import ReplaybenchError

KEYS = [
    *((split, f"x_{split}", f"y_{split}") for split in SPLIT_NAMES),
    *((split, f"{split}_images", f"{split}_labels") for split in SPLIT_NAMES),
    ("train", "x", "y"),
    ("train", "images", "labels"),
]
CLASS_NAMES = "classes", "class_names", "label_names"
LONGEST_SIDE = 13_377  # the square within Pillow's limit


def read_arrays(file: Path) -> ImageTable:
    """Read an .npz whose arrays' names give their splits."""
    with zipfile.ZipFile(file) as archive:
        members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        found = {split: (x, y) for split, x, y in reversed(KEYS) if x in members and y in members}
        if not found:
            raise ReplaybenchError(
                f"{file} has the arrays {', '.join(members)[:200]}. It needs x_train and y_train, "
                "or train_images and train_labels, and likewise for any test split."
            )
        roles, notes = choose_splits(found, file)
        with archive.open(members[found[next(iter(roles))][0]]) as member:
            if _header(member, str(file))[0][3:] == (4,):
                notes.append(f"Left out the fourth channel in {file}, unless the others are blank")
        labels = {split: _labels(archive, members[found[split][1]], file) for split in roles}
        others = {}
        unread = sorted(members.keys() - {key for pair in found.values() for key in pair})
        for name in unread:
            with contextlib.suppress(ReplaybenchError):
                others[name] = _labels(archive, members[name], file)
    flat = [label for own in labels.values() for label in own]
    class_names = _class_names(others, set(flat))
    columns = _columns(others, labels)
    unread = [
        name
        for name in unread
        if _stem(name) not in columns and not (class_names and name in CLASS_NAMES)
    ]
    if unread:
        notes.append(f"Left out the arrays {', '.join(unread)} in {file}")
    splits = [split for split, own in labels.items() for _ in own]

    def pictures() -> Iterator[Packed]:
        with zipfile.ZipFile(file) as archive:
            for split, own in labels.items():
                where = f"{file}, {found[split][0]}"
                with archive.open(members[found[split][0]]) as member:
                    for row, pixels in enumerate(_images(member, len(own), where)):
                        yield Packed(f"{where}[{row}]", pixels)

    return ImageTable(
        layout="npz",
        where=file,
        pictures=pictures(),
        labels=flat,
        splits=splits,
        place=lambda row: f"{file}, {found[splits[row]][1]}[{row - splits.index(splits[row])}]",
        split_from="the arrays' names",
        columns=columns,
        class_names=class_names,
        unread=[f"the array {name}" for name in unread],
        notes=notes,
    )


def _class_names(arrays: dict[str, list[str]], labels: set[str]) -> dict[str, str]:
    """Return the name of each label, if an array has one for each of 0, 1, 2 and so on."""
    for key in CLASS_NAMES:
        names = {str(label): name for label, name in enumerate(arrays.get(key, ()))}
        if labels <= names.keys() and len(set(names.values())) == len(names):
            return names
    return {}


def _stem(name: str) -> str:
    return "_".join(word for word in name.split("_") if word not in SPLIT_NAMES)


def _columns(arrays: dict[str, list[str]], labels: dict[str, list[str]]) -> dict[str, list[str]]:
    """Join the arrays that have a value for each image of a split, as group_train has."""
    columns: dict[str, list[str]] = {}
    start, count = 0, sum(map(len, labels.values()))
    for split, own in labels.items():
        for name, cells in arrays.items():
            is_of_split = split in name.split("_") or (split, name) == ("train", _stem(name))
            if is_of_split and len(cells) == len(own):
                columns.setdefault(_stem(name), [""] * count)[start : start + len(own)] = cells
        start += len(own)
    return columns


def _header(member: IO[bytes], where: str) -> tuple[tuple[int, ...], bool, Any]:
    first = np.lib.format.read_magic(member) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(member)
    if dtype.hasobject:
        raise ReplaybenchError(
            f"{where} holds Python objects, which are never unpickled. Save plain arrays."
        )
    return shape, fortran, dtype


def _labels(archive: zipfile.ZipFile, name: str, file: Path) -> list[str]:
    where = f"{file}, {name.removesuffix('.npy')}"
    with archive.open(name) as member:
        shape, _, dtype = _header(member, where)
        is_flat = bool(shape) and math.prod(shape) == shape[0]
        values = np.frombuffer(member.read() if is_flat else b"", dtype)
    if not is_flat or len(values) != shape[0]:
        raise ReplaybenchError(f"{where} has the shape {list(shape)}. Give each image one label.")
    if dtype.kind in "fb":
        if not (np.isfinite(values) & (values == np.round(values.astype(float)))).all():
            raise ReplaybenchError(
                f"{where} holds fractions or NaN. Labels are whole numbers or text."
            )
        values = values.astype(np.int64)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _images(member: IO[bytes], count: int, where: str) -> Iterator[np.ndarray]:
    whole, fortran, dtype = _header(member, where)
    shape = whole[1:]
    first = len(shape) == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3, 4)
    if not (len(shape) == 2 or first or (len(shape) == 3 and shape[2] in (1, 3, 4))):
        raise ReplaybenchError(
            f"{where} has the shape {list(whole)}. Use [n, height, width], with 1, 3 or 4 channels."
        )
    if whole[0] != count:
        raise ReplaybenchError(
            f"{where} has {whole[0]} images for {count} labels. Make them equal."
        )
    if not 0 < min(shape) <= max(shape) <= LONGEST_SIDE or fortran:
        raise ReplaybenchError(
            f"{where} is in Fortran order, or its sides are not from 1 to {LONGEST_SIDE} px. "
            "Resize it, and save np.ascontiguousarray of it."
        )
    for row in range(count):
        values = np.frombuffer(member.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        if dtype != np.uint8 and not _are_bytes(values):
            raise ReplaybenchError(
                f"{where}[{row}] holds {dtype} values that are not whole numbers from 0 to 255. "
                "Scale the images to that range, and save them as uint8."
            )
        pixels = (values.transpose(1, 2, 0) if first else values).astype(np.uint8, copy=False)
        yield pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _are_bytes(values: np.ndarray) -> bool:
    in_range = values.dtype.kind in "iuf" and 0 <= values.min() <= values.max() < 256
    return bool(in_range and (values == values.astype(np.uint8)).all())
