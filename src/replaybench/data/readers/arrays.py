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

KEYS = [  # a split, and the names of its arrays of images and of labels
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
    flat = [label for of_split in labels.values() for label in of_split]
    class_names = _class_names(others, set(flat))
    columns = _columns(others, labels)
    used = {*columns, *CLASS_NAMES} if class_names else columns.keys()
    unread = [name for name in unread if _without_split(name) not in used]
    if unread:
        notes.append(f"Left out the arrays {', '.join(unread)} in {file}")
    splits = [split for split, of_split in labels.items() for _ in of_split]

    def pictures() -> Iterator[Packed]:
        with zipfile.ZipFile(file) as archive:
            for split, of_split in labels.items():
                where = f"{file}, {found[split][0]}"
                with archive.open(members[found[split][0]]) as member:
                    for row, pixels in enumerate(_images(member, len(of_split), where)):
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


def _without_split(name: str) -> str:
    return "_".join(word for word in name.split("_") if word not in SPLIT_NAMES)


def _columns(arrays: dict[str, list[str]], labels: dict[str, list[str]]) -> dict[str, list[str]]:
    """Join the arrays that have a value for each image of a split, as group_train has."""
    columns: dict[str, list[str]] = {}
    start, count = 0, sum(map(len, labels.values()))
    for split, of_split in labels.items():
        for name, cells in arrays.items():
            is_named = split in name.split("_") or (split, name) == ("train", _without_split(name))
            if is_named and len(cells) == len(of_split):
                columns.setdefault(_without_split(name), [""] * count)[
                    start : start + len(of_split)
                ] = cells
        start += len(of_split)
    return columns


def _header(member: IO[bytes], where: str) -> tuple[tuple[int, ...], bool, Any]:
    """Read an .npy header: the array's shape, whether it is in Fortran order, and its dtype."""
    if np.lib.format.read_magic(member) == (1, 0):
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(member)
    else:
        shape, fortran, dtype = np.lib.format.read_array_header_2_0(member)
    if dtype.hasobject:
        raise ReplaybenchError(
            f"{where} holds Python objects, which are never unpickled. Save plain arrays."
        )
    return shape, fortran, dtype


def _labels(archive: zipfile.ZipFile, name: str, file: Path) -> list[str]:
    """Read an array of one whole number or text for each image, as text."""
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
    """Yield each image of an array as uint8 [height, width] or [height, width, channels]."""
    whole, fortran, dtype = _header(member, where)
    shape = whole[1:]
    channels_last = len(shape) == 3 and shape[2] in (1, 3, 4)
    channels_first = len(shape) == 3 and shape[0] in (1, 3) and not channels_last
    if not (len(shape) == 2 or channels_first or channels_last):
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
        pixels = values.astype(np.uint8, copy=False)
        if channels_first:
            pixels = pixels.transpose(1, 2, 0)
        yield pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _are_bytes(values: np.ndarray) -> bool:
    in_range = values.dtype.kind in "iuf" and 0 <= values.min() <= values.max() < 256
    return bool(in_range and (values == values.astype(np.uint8)).all())
