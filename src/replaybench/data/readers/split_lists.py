"""Read a folder whose splits are lists of its images, as in FACIL, CUB-200 and Hugging Face."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from replaybench.data.readers.folders import images_below, subfolders
from replaybench.data.readers.listings import Entry, listed_table
from replaybench.data.readers.pictures import NUMBER
from replaybench.data.readers.splits import TRAIN_NAMES, split_named
from replaybench.data.readers.spreadsheet import (
    SUFFIXES,
    NoListError,
    Spreadsheet,
    located,
    others_in,
    read_text,
)
from replaybench.data.readers.table import ImageTable
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import Source

CUB_FILES = "images.txt", "image_class_labels.txt", "train_test_split.txt"
PATH_AND_NUMBER = re.compile(r"(.+?)[\s,]+(-?\d+)")
Row = tuple[int, str, str | None, dict[str, str]]
"""A line's number, path, any label and any other cells."""


def read_cub(root: Path, source: Source) -> ImageTable:
    """Read CUB-200's three lists: of paths, of labels, and of which images are for training."""

    def by_id(name: str) -> dict[str, str]:
        lines = read_text(root / name, source.encoding).strip().splitlines()
        return dict(line.strip().split(maxsplit=1) for line in lines)

    paths, labels, in_training = map(by_id, CUB_FILES)
    entries = [
        Entry(
            file=root / CUB_FILES[0],
            line=line,
            path=located(path, root / "images"),
            label=labels[image],
            split="train" if in_training[image] == "1" else "test",
        )
        for line, (image, path) in enumerate(paths.items(), 1)
    ]
    used = {"images", *CUB_FILES}
    others = ", ".join(sorted(path.name for path in root.glob("[!.]*") if path.name not in used))
    notes = [f"Left out {others} in {root}"] if others else []
    table = _named_by_folders(listed_table("lists", entries, root, source))
    return replace(table, notes=notes, split_from=CUB_FILES[2], read=[root / n for n in CUB_FILES])


def read_split_lists(root: Path, source: Source) -> ImageTable | None:
    """Read the lists that are named for splits. Return None unless one is named for training."""
    lists, encoding = {}, source.encoding
    for file in _candidates(root):
        if (split := split_named(file, root)) and (place := _place(file, root, split, encoding)):
            lists[file] = split, *place
    splits = [split for split, *_ in lists.values()]
    if not set(splits) & set(TRAIN_NAMES):
        return None
    names = ", ".join(str(file.relative_to(root)) for file in lists)
    if len(set(splits)) < len(splits):
        raise ReplaybenchError(
            f"{root} has several lists for one split: {names:.300}. Keep one for each, or give a "
            "CSV of path, label and split as 'dataset'."
        )

    def entries() -> Iterator[Entry]:
        for file, (split, folder, suffix) in lists.items():
            for line, text, label, others in _rows(file, encoding):
                path = located(text + suffix, folder)
                label = Path(path).parent.name if label is None else label
                yield Entry(file, line, path, label, split, None, others)

    table = _named_by_folders(listed_table("lists", entries(), root, source))
    listed, notes = set(table.paths), []
    if others := [path for path in images_below(root) if os.path.normpath(path) not in listed]:
        notes.append(f"Left out {len(others)} images that no list names, such as {others[0]}")
    return replace(table, notes=notes, split_from=names)


def _candidates(root: Path) -> list[Path]:
    files = (file for folder in (root, *subfolders(root)) for file in folder.glob("[!.]*"))
    lists = (file for file in files if file.suffix.lower() in (".txt", *SUFFIXES))
    return sorted(file for file in lists if file.is_file())


def _rows(file: Path, encoding: str | None) -> Iterator[Row]:
    if file.suffix.lower() in SUFFIXES:
        yield from (
            (line, row["path"], row["label"], others_in(row))
            for line, row in Spreadsheet(file, encoding)
        )
        return
    for line, text in enumerate(map(str.strip, read_text(file, encoding).splitlines()), 1):
        if labelled := PATH_AND_NUMBER.fullmatch(text):
            yield line, labelled[1], labelled[2], {}
        elif text:
            yield line, text, None, {}


def _place(file: Path, root: Path, split: str, encoding: str | None) -> tuple[Path, str] | None:
    """The folder that its paths start at, and any suffix that they lack. None if it is no list of
    these images; the reader of class folders then names it as unused."""
    try:
        first = [path for _, path, *_ in itertools.islice(_rows(file, encoding), 10)]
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
