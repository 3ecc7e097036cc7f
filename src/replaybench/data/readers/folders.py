"""Read a folder of images: a subfolder per class, with or without ready splits."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from replaybench.data.readers.metadata import read_metadata
from replaybench.data.readers.questions import NONE
from replaybench.data.readers.splits import (
    SPLIT_NAMES,
    TEST_NAMES,
    TRAIN_NAMES,
    choose_splits,
    split_named,
)
from replaybench.data.readers.spreadsheet import TABLE_SUFFIXES
from replaybench.data.readers.table import INNER_FOLDER, ImageTable, label_order
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import Source
from replaybench.util.files import walk

CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", ".DS_Store", "@eaDir")
Parts = tuple[str, ...]
SplitFolders = dict[str | None, Path]
"""The folders of "train" and "test"; or under None, one folder that has still to be split."""


class _Image(NamedTuple):
    split: str | None
    parts: Parts
    """Its path below its split's folder."""
    path: str


def subfolders(folder: Path) -> list[Path]:
    """Return a folder's subfolders that are not hidden, in order."""
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_hidden(path.name))


def image_suffixes() -> set[str]:
    """Return the file suffixes that Pillow can open."""
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def images_below(folder: Path) -> Iterator[str]:
    """Yield every image file below a folder that is not hidden."""
    suffixes = image_suffixes()
    return (path for path in files_below(folder) if Path(path).suffix.lower() in suffixes)


def has_split_folders(root: Path) -> bool:
    """Return whether there is a `train` folder that holds classes, and is not itself a class."""
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    inner = (each for name in TRAIN_NAMES if name in found for each in subfolders(found[name]))
    return any(folder.name.lower() not in SPLIT_NAMES for folder in inner)


def read_class_folders(root: Path, source: Source, beside: Sequence[Path] = ()) -> ImageTable:
    """Read class folders, and any tables among them. `beside` are the files of wrapping folders."""
    for link in (path for path in walk(root) if not os.path.exists(path)):
        if not any(map(_is_hidden, Path(link).relative_to(root).parts)):
            raise ReplaybenchError(f"{link} is a link that leads nowhere. Fix or remove it.")
    stated = source.split_folders
    folders, notes = (_stated_splits(root, stated), []) if stated else _split_folders(root)
    if None in folders and not source.class_level:
        _ask_if_folders_are_splits(root)
    images = [
        _Image(split, Path(path).parts[len(folder.parts) :], path)
        for split, folder in folders.items()
        for inner in subfolders(folder)
        for path in images_below(inner)
    ]
    split_from = ", ".join(f"{folder.name}/" for folder in folders.values())
    if None in folders and images and all(map(_is_in_class_then_split, images)):
        roles, notes = choose_splits({image.parts[1].lower() for image in images}, root)
        split_from = "the folders within each class"
        images = [
            _Image(roles[split.lower()], (label, *rest), path)
            for _, (label, split, *rest), path in images
            if split.lower() in roles
        ]

    parts, paths = [image.parts for image in images], [image.path for image in images]
    level = _class_level(root, parts, source.class_level)
    labels, times, classes = [each[level] for each in parts], None, set[str]()
    if level == 0:
        classes = _class_folders(root, folders)
    else:
        domains = label_order({each[0] for each in parts})
        times = [float(domains.index(each[0])) for each in parts]

    within = (path for folder in folders.values() for path in files_below(folder))
    tables = {Path(path) for path in within if path.lower().endswith(TABLE_SUFFIXES)}
    tables |= {f for f in (*beside, *root.glob("[!.]*")) if f.suffix.lower() in TABLE_SUFFIXES}
    by_depth = sorted(tables, key=lambda file: (len(file.parts), str(file)))
    metadata = read_metadata(by_depth, paths, source.encoding)
    if metadata.ambiguity and source.group != NONE and (None in folders or source.group):
        raise ReplaybenchError(metadata.ambiguity)
    incomplete = None
    if metadata.files and source.group != INNER_FOLDER:
        trained = {row for row, image in enumerate(images) if image.split != "test"}
        if metadata.ambiguity or not trained <= metadata.listed:
            incomplete = metadata.files[0].name
    return ImageTable(
        layout="folder",
        where=root,
        pictures=map(Path, paths),
        labels=labels,
        splits=[image.split or "train" for image in images],
        place=paths.__getitem__,
        split_from=split_from,
        columns=_inner_folders(parts, level, source.group == INNER_FOLDER) | metadata.columns,
        times=times,
        paths=paths,
        empty_classes=classes,
        read=metadata.files,
        incomplete=incomplete,
        notes=notes,
    )


def _inner_folders(paths: list[Parts], level: int, asked: bool) -> dict[str, list[str]]:
    """Return a column of each image's folder inside its class's, if any class has several."""
    inner = ["/".join(parts[: level + 2]) if len(parts) > level + 2 else "" for parts in paths]
    classes = {parts[: level + 1] for parts in paths}
    pairs = {(parts[: level + 1], folder) for parts, folder in zip(paths, inner, strict=True)}
    return {INNER_FOLDER: inner} if asked or len(pairs) > len(classes) else {}


def _split_folders(root: Path) -> tuple[SplitFolders, list[str]]:
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    if not has_split_folders(root):
        if found.keys() & TRAIN_NAMES and found.keys() <= set(SPLIT_NAMES):
            raise _no_dataset(root)
        return {None: root}, []
    roles, notes = choose_splits([name for name in found if subfolders(found[name])], root)
    return {role: found[name] for name, role in roles.items()}, notes


def _stated_splits(root: Path, names: Mapping[str, str]) -> SplitFolders:
    """Return the folders that the user named as splits, less any folders that merely wrap."""
    found: SplitFolders = {}
    for role, name in names.items():
        if not (folder := root / name).is_dir() or "train" not in names:
            raise ReplaybenchError(f"'splits' must name folders of {root}, one of them as train.")
        while len(inner := subfolders(folder)) == 1:
            folder = inner[0]
        found[role if "test" in names else None] = folder
    return found


def _ask_if_folders_are_splits(root: Path) -> None:
    """Folders such as seg_train and seg_test may be splits, or classes."""
    words = {each.name: split_named(each, root) for each in subfolders(root)}
    train = next((name for name, word in words.items() if word in TRAIN_NAMES), None)
    test = next((name for wanted in TEST_NAMES for name in words if words[name] == wanted), None)
    if train and test:
        stated = json.dumps({"train": train, "test": test}, ensure_ascii=False)
        raise ReplaybenchError(
            f"are {train} and {test} the splits of {root}? Then put 'reading: {{DATASET: {{splits: "
            f"{stated}}}}}' in local.yaml; if they are classes, 'classes: outer'."
        )


def _is_in_class_then_split(image: _Image) -> bool:
    return len(image.parts) > 2 and image.parts[1].lower() in SPLIT_NAMES


def _class_level(root: Path, paths: list[Parts], chosen: str | None) -> int:
    """Return 0 if the outer folders are the classes, or 1 if they are domains that hold them.

    If all outer folders hold much the same inner ones, the user must say which.
    """
    nested = all(len(parts) > 2 for parts in paths)
    if chosen == "inner" and not nested:
        raise ReplaybenchError(f"{root} has images outside its inner folders. Move them in.")
    if chosen:
        return int(chosen == "inner")
    flat = {parts[0] for parts in paths if len(parts) == 2}
    pairs = {parts[:2] for parts in paths if parts[0] not in flat}
    outer, inner = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    if min(len(outer), len(inner)) >= 2 and len(pairs) > 0.75 * len(outer) * len(inner):
        raise ReplaybenchError(
            f"which are the classes of {root}: the outer folders ({_some(outer)}) or the inner "
            f"ones ({_some(inner)})? Say so in local.yaml, as in "
            "'reading: {DATASET: {classes: inner}}'."
        )
    return 0


def _class_folders(root: Path, folders: SplitFolders) -> set[str]:
    """Return the names of the class folders, which must be the same in both splits."""
    first, *others = ({each.name for each in subfolders(folder)} for folder in folders.values())
    if len(first) < 2:
        raise _no_dataset(root)
    if others and first != others[0]:
        raise ReplaybenchError(
            f"{folders['train']} and {folders['test']} have different classes: "
            f"{_some(first ^ others[0])} in only one. Give both the same class folders."
        )
    return first


def _no_dataset(root: Path) -> ReplaybenchError:
    return ReplaybenchError(
        f"{root} holds no dataset that can be read. Give it a folder of images per class, "
        "at least two, directly or under train/ and test/."
    )


def files_below(folder: Path) -> Iterator[str]:
    """Yield every file below a folder that is not hidden, nor left by an operating system."""
    for path in walk(folder):
        if not any(map(_is_hidden, Path(path).parts[len(folder.parts) :])):
            yield path


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:8])


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is one that operating systems leave behind."""
    return name.startswith("._") or name in CLUTTER


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER
