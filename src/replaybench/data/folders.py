"""Read a folder of images: a subfolder per class, with or without ready splits."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from replaybench.data.pictures import Copy, Item
from replaybench.errors import ReplaybenchError

log = logging.getLogger(__name__)
TEST_NAMES = ("test", "testing", "val", "valid", "validation")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def read_folder(root: Path, official_names: Sequence[str] = ()) -> Copy:
    splits = _splits(root)
    classes = {split: {f.name: f for f in subfolders(folder)} for split, folder in splits.items()}
    names = _label_order(list(next(iter(classes.values()))), official_names)
    if len(names) < 2:
        raise ReplaybenchError(
            f"{root} holds no dataset that can be read. Give it a folder of images per class, "
            "at least two, directly or under train/ and test/."
        )
    if None not in classes and (odd := classes["train"].keys() ^ classes["test"].keys()):
        raise ReplaybenchError(
            f"{splits['train']} and {splits['test']} have different classes: "
            f"{', '.join(sorted(odd)[:8])} in only one. Give both the same class folders."
        )
    formats = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    items: list[Item] = []
    others = []
    for split, folders in classes.items():
        others += [
            f for f in splits[split].iterdir() if f.suffix.lower() in formats and f.is_file()
        ]
        for label, name in enumerate(names):
            for file in sorted(folders[name].rglob("*")):
                if file.is_dir() or any(map(_hidden, file.relative_to(folders[name]).parts)):
                    continue
                if file.suffix.lower() in formats:
                    items.append((split, label, file))
                else:
                    others.append(file)
    if others:
        log.warning(
            "Left out %d files that are no class's image, such as %s", len(others), others[0]
        )
    return Copy("folder", names, items)


def _splits(root: Path) -> dict[str | None, Path]:
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    train = found.get("train") or found.get("training")
    if train is None:
        return {None: root}
    labelled = (found[name] for name in TEST_NAMES if name in found and subfolders(found[name]))
    test = next(labelled, None)
    if unused := [folder.name for folder in found.values() if folder not in (train, test)]:
        log.warning("Left out %s in %s: only two splits are used", ", ".join(unused), root)
    return {"train": train, "test": test} if test else {None: train}


def _label_order(names: list[str], official: Sequence[str]) -> list[str]:
    """Folders named by number, or by the dataset's own class names, keep the official labels."""
    if all(name.isdecimal() for name in names):
        return sorted(names, key=int)
    rank = {_letters(name): label for label, name in enumerate(official)}
    if sorted(map(_letters, names)) == sorted(rank):
        return sorted(names, key=lambda name: rank[_letters(name)])
    return sorted(names)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")
