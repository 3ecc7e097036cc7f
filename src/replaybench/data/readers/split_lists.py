"""Read a folder whose splits are lists of its images, as in FACIL, CUB-200 and Hugging Face."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from replaybench.data.readers.folders import subfolders
from replaybench.data.readers.listings import listed_table
from replaybench.data.readers.splits import TRAIN_NAMES, split_named
from replaybench.data.readers.spreadsheet import (
    SUFFIXES,
    ImageList,
    ListedImage,
    NoListError,
    located,
    read_text,
)
from replaybench.data.readers.table import NUMBER, ImageTable
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import Source

CUB_FILES = "images.txt", "image_class_labels.txt", "train_test_split.txt"
PATH_AND_NUMBER = re.compile(r"(.+?)[\s,]+(-?\d+)")


def read_cub(root: Path, source: Source) -> ImageTable:
    """Read CUB-200's three lists: of paths, of labels, and of which images are for training."""

    def by_id(name: str) -> dict[str, str]:
        lines = read_text(root / name, source.encoding).strip().splitlines()
        return dict(line.strip().split(maxsplit=1) for line in lines)

    paths, labels, in_training = map(by_id, CUB_FILES)
    images = []
    for line, (image, path) in enumerate(paths.items(), 1):
        split = "train" if in_training[image] == "1" else "test"
        path = located(path, root / "images")
        images.append(ListedImage(root / CUB_FILES[0], line, path, labels[image], {}, split))
    table = _named_by_folders(listed_table("lists", images, root, source))
    return replace(table, split_from=CUB_FILES[2], read=[root / name for name in CUB_FILES])


def read_split_lists(root: Path, source: Source) -> ImageTable | None:
    """Read the lists that are named for splits. Return None unless one is named for training."""
    lists, encoding = {}, source.encoding
    for file in _candidates(root):
        split = split_named(file, root)
        if split and (start := _find_images(file, root, split, encoding)):
            lists[file] = split, *start
    splits = [split for split, *_ in lists.values()]
    if not set(splits) & set(TRAIN_NAMES):
        return None
    names = ", ".join(str(file.relative_to(root)) for file in lists)
    if len(set(splits)) < len(splits):
        raise ReplaybenchError(
            f"{root} has several lists for one split: {names:.300}. Keep one for each, or give a "
            "CSV of path, label and split as 'dataset'."
        )

    def images() -> Iterator[ListedImage]:
        for file, (split, folder, suffix) in lists.items():
            for image in _lines(file, encoding):
                path = located(image.path + suffix, folder)
                if not image.label and file.suffix.lower() == ".txt":
                    image = image._replace(label=Path(path).parent.name)
                yield image._replace(path=path, split=split)

    table = _named_by_folders(listed_table("lists", images(), root, source))
    return replace(table, split_from=names)


def _candidates(root: Path) -> list[Path]:
    files = (file for folder in (root, *subfolders(root)) for file in folder.glob("[!.]*"))
    lists = (file for file in files if file.suffix.lower() in (".txt", *SUFFIXES))
    return sorted(file for file in lists if file.is_file())


def _lines(file: Path, encoding: str | None) -> Iterator[ListedImage]:
    """Read a CSV, or a text file with a path and perhaps a numeric label on each line."""
    if file.suffix.lower() in SUFFIXES:
        yield from ImageList(file, encoding)
        return
    for line, text in enumerate(map(str.strip, read_text(file, encoding).splitlines()), 1):
        if labelled := PATH_AND_NUMBER.fullmatch(text):
            yield ListedImage(file, line, labelled[1], labelled[2], {})
        elif text:
            yield ListedImage(file, line, text, "", {})


def _find_images(
    file: Path, root: Path, split: str, encoding: str | None
) -> tuple[Path, str] | None:
    """Return the folder at which a list's paths start and any suffix that they lack, or None."""
    try:
        first = [image.path for image in itertools.islice(_lines(file, encoding), 10)]
    except NoListError:
        return None
    folders = file.parent, root, root / "images", root / split, *subfolders(root)
    for folder, suffix in itertools.product(folders, ("", ".jpg", ".png", ".JPEG")):
        if any(os.path.isfile(located(path + suffix, folder)) for path in first):
            return folder, suffix
    return None


def _named_by_folders(table: ImageTable) -> ImageTable:
    """Where labels are numbers, and each has a folder of its own, the folders name the classes."""
    pairs = {(y, Path(path).parent.name) for y, path in zip(table.labels, table.paths, strict=True)}
    names = dict(pairs)
    one_each = len(pairs) == len(names) == len(set(names.values()))
    if one_each and all(NUMBER.fullmatch(label) for label in names):
        return replace(table, class_names=names)
    return table
