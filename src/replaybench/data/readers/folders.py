"""Read a folder of images: a subfolder per class, with or without ready splits."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from replaybench.data.readers import metadata
from replaybench.data.readers.groups import NONE, TABLES
from replaybench.data.readers.pictures import DatasetCopy, label_order
from replaybench.data.readers.splits import (
    SPLIT_NAMES,
    TEST_NAMES,
    TRAIN_NAMES,
    choose_splits,
    split_named,
)
from replaybench.data.readers.table import INNER_FOLDER, ImageTable, interpret
from replaybench.errors import ReplaybenchError
from replaybench.settings.datasets import Source
from replaybench.util.files import walk

CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", ".DS_Store", "@eaDir")
Steps = tuple[str, ...]
"""An image's path below its split's folder."""


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def image_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def images_below(folder: Path) -> Iterator[str]:
    suffixes = image_suffixes()
    return (text for text in files_below(folder) if Path(text).suffix.lower() in suffixes)


def has_split_folders(root: Path) -> bool:
    """A `train` with no class folders in it is itself a class, as in DomainNet."""
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    inner = (each for name in TRAIN_NAMES if name in found for each in subfolders(found[name]))
    return any(folder.name.lower() not in SPLIT_NAMES for folder in inner)


def read_folder(root: Path, source: Source) -> DatasetCopy:
    """Read class folders for a caller that draws no split, and so has no questions to ask."""
    source = replace(source, group=NONE, exact_labels=True)
    return interpret(folder_table(root, source), source, ())


def folder_table(root: Path, source: Source, beside: Sequence[Path] = ()) -> ImageTable:
    """Read class folders, and any tables among them. `beside` are the files of wrapping folders."""
    class_level = source.class_level
    for link in (path for path in walk(root) if not os.path.exists(path)):
        if not any(map(_hidden, Path(link).relative_to(root).parts)):
            raise ReplaybenchError(f"{link} is a link that leads nowhere. Mend or remove it.")
    stated = source.split_folders
    splits, notes = _stated(root, stated) if stated else _splits(root)
    if None in splits and not class_level:
        _refuse_namesakes_of_splits(root)
    found = [
        (split, Path(text).parts[len(folder.parts) :], text)
        for split, folder in splits.items()
        for each in subfolders(folder)
        for text in images_below(each)
    ]
    outer = {split: {f.name for f in subfolders(folder)} for split, folder in splits.items()}
    split_from = ", ".join(f"{folder.name}/" for folder in splits.values())
    if None in splits and found and all(_in_split_folder(steps) for _, steps, _ in found):
        roles, unused = choose_splits({steps[1].lower() for _, steps, _ in found}, root)
        notes += unused
        split_from = "the folders within each class"
        found = [
            (roles[steps[1].lower()], (steps[0], *steps[2:]), text)
            for _, steps, text in found
            if steps[1].lower() in roles
        ]
    level = _class_level(root, [steps for _, steps, _ in found], class_level)
    if level == 0:
        _check_class_folders(root, outer, splits)
    labels, paths = [steps[level] for _, steps, _ in found], [text for *_, text in found]
    times = None
    if level:
        domains = label_order({steps[0] for _, steps, _ in found})
        times = [float(domains.index(steps[0])) for _, steps, _ in found]

    others = [*beside, *map(Path, _other_files(root, splits, set(paths)))]
    tables = [file for file in others if file.suffix.lower() in TABLES]
    said = metadata.read_metadata(tables, paths, source.encoding)
    if others := [file for file in others if file not in said.files]:
        examples = ", ".join(map(str, others[:3]))
        notes.append(f"Left out {len(others)} files that are no class's image, such as {examples}")
    trained = {row for row, (split, *_) in enumerate(found) if split != "test"}
    is_complete = not said.files or (trained <= said.listed and not said.unclear)
    if said.unclear and source.group != NONE and (None in splits or source.group):
        raise ReplaybenchError(said.unclear)
    within = _inner_folders([steps for _, steps, _ in found], level, source.group == INNER_FOLDER)
    return ImageTable(
        layout="folder",
        where=root,
        pictures=map(Path, paths),
        labels=labels,
        splits=[split or "train" for split, *_ in found],
        place=paths.__getitem__,
        split_from=split_from,
        columns=({INNER_FOLDER: within} if within else {}) | said.columns,
        times=times,
        paths=paths,
        empty_classes=() if level else next(iter(outer.values())) - set(labels),
        read=said.files,
        incomplete=None if is_complete or source.group == INNER_FOLDER else said.files[0].name,
        notes=notes,
    )


def _inner_folders(paths: list[Steps], level: int, asked: bool) -> list[str] | None:
    """Return each image's folder inside its class's, unless every class has all in one place."""
    within = ["/".join(steps[: level + 2]) if len(steps) > level + 2 else "" for steps in paths]
    places = {(steps[: level + 1], folder) for steps, folder in zip(paths, within, strict=True)}
    return within if asked or len(places) > len(dict(places)) else None


def _splits(root: Path) -> tuple[dict[str | None, Path], list[str]]:
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    if not has_split_folders(root):
        if found.keys() & TRAIN_NAMES and found.keys() <= set(SPLIT_NAMES):
            raise _no_dataset(root)
        return {None: root}, []
    labelled = [name for name in found if subfolders(found[name])]
    roles, notes = choose_splits(labelled, root)
    if flat := ", ".join(found[name].name for name in found if name not in labelled):
        notes.append(f"Left out {flat} in {root}: there are no class folders inside")
    return {role: found[name] for name, role in roles.items()}, notes


def _stated(root: Path, names: Mapping[str, str]) -> tuple[dict[str | None, Path], list[str]]:
    found: dict[str | None, Path] = {}
    for role, name in names.items():
        if not (folder := root / name).is_dir() or "train" not in names:
            raise ReplaybenchError(f"'splits' must name folders of {root}, one of them as train.")
        while len(inner := subfolders(folder)) == 1:
            folder = inner[0]
        found[role if "test" in names else None] = folder
    others = {each.name for each in subfolders(root)} - {Path(n).parts[0] for n in names.values()}
    return found, [f"Left out {_some(others)} in {root}"] if others else []


def _refuse_namesakes_of_splits(root: Path) -> None:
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


def _in_split_folder(steps: Steps) -> bool:
    return len(steps) > 2 and steps[1].lower() in SPLIT_NAMES


def _class_level(root: Path, paths: list[Steps], chosen: str | None) -> int:
    """Folders that hold only folders, with much the same names in each, may well be domains."""
    nested = all(len(steps) > 2 for steps in paths)
    if chosen == "inner" and not nested:
        raise ReplaybenchError(f"{root} has images outside its inner folders. Move them in.")
    if chosen:
        return int(chosen == "inner")
    flat = {steps[0] for steps in paths if len(steps) == 2}
    pairs = {steps[:2] for steps in paths if steps[0] not in flat}
    outer, inner = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    if min(len(outer), len(inner)) >= 2 and len(pairs) > 0.75 * len(outer) * len(inner):
        raise ReplaybenchError(
            f"which are the classes of {root}: the outer folders ({_some(outer)}) or the inner "
            f"ones ({_some(inner)})? Say so in local.yaml, as in "
            "'reading: {DATASET: {classes: inner}}'."
        )
    return 0


def _check_class_folders(
    root: Path, classes: dict[str | None, set[str]], splits: dict[str | None, Path]
) -> None:
    if len(next(iter(classes.values()))) < 2:
        raise _no_dataset(root)
    if None not in classes and (odd := classes["train"] ^ classes["test"]):
        raise ReplaybenchError(
            f"{splits['train']} and {splits['test']} have different classes: "
            f"{_some(odd)} in only one. Give both the same class folders."
        )


def _no_dataset(root: Path) -> ReplaybenchError:
    return ReplaybenchError(
        f"{root} holds no dataset that can be read. Give it a folder of images per class, "
        "at least two, directly or under train/ and test/."
    )


def files_below(folder: Path) -> Iterator[str]:
    """Yield every file below a folder that is not hidden, nor left by an operating system."""
    for text in walk(folder):
        if not any(map(_hidden, Path(text).parts[len(folder.parts) :])):
            yield text


def _other_files(root: Path, splits: dict[str | None, Path], used: set[str]) -> list[str]:
    """Those nearest the top come first, since they may say how the images are to be split."""
    loose = [str(path) for path in root.iterdir() if not path.is_dir() and path.name[0] != "."]
    within = (text for folder in splits.values() for text in walk(folder))
    others = {text for text in (*loose, *within) if text not in used}
    steps = {text: Path(text).parts[len(root.parts) :] for text in others}
    kept = [
        text
        for text in others
        if not any(map(_clutter, steps[text])) and not steps[text][0].startswith(".")
    ]
    return sorted(kept, key=lambda text: (len(steps[text]), text))


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:8])


def _clutter(name: str) -> bool:
    """What operating systems leave behind, which is never an image."""
    return name.startswith("._") or name in CLUTTER


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER
