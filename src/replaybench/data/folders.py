"""Read a folder of images: a subfolder per class, with or without ready splits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from replaybench.data.pictures import TRAIN_NAMES, Copy, Item, choose_splits, label_order
from replaybench.errors import ReplaybenchError
from replaybench.files import walk

CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", ".DS_Store")


@dataclass(frozen=True)
class Files:
    """Items that keep their paths as text, which takes a quarter of the memory."""

    rows: list[tuple[str | None, int, str]]

    def __iter__(self) -> Iterator[Item]:
        return ((split, label, Path(file)) for split, label, file in self.rows)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def image_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def read_folder(root: Path, official_names: Sequence[str] = ()) -> Copy:
    splits, notes = _splits(root)
    classes = {split: {f.name: f for f in subfolders(folder)} for split, folder in splits.items()}
    names = label_order(next(iter(classes.values())), official_names)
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
    suffixes, rows = image_suffixes(), []
    loose = (file for folder in {root, *splits.values()} for file in folder.iterdir())
    others = [
        file
        for file in sorted(loose)
        if file.suffix.lower() in suffixes and not _clutter(file.name)
    ]
    others = [file for file in others if not file.is_dir()]
    for split, folders in classes.items():
        for label, name in enumerate(names):
            for text in walk(folders[name]):
                steps = (file := Path(text)).parts[len(folders[name].parts) :]
                if file.suffix.lower() in suffixes and not any(map(_hidden, steps)):
                    rows.append((split, label, text))
                elif not any(map(_clutter, steps)):
                    others.append(file)
    if others:
        notes.append(f"Left out {len(others)} files that are no class's image, such as {others[0]}")
    return Copy("folder", names, Files(rows), notes)


def _splits(root: Path) -> tuple[dict[str | None, Path], list[str]]:
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    if not found.keys() & TRAIN_NAMES:
        return {None: root}, []
    labelled = [name for name in found if name in TRAIN_NAMES or subfolders(found[name])]
    roles, notes = choose_splits(labelled, root)
    if flat := ", ".join(found[name].name for name in found if name not in labelled):
        notes.append(f"Left out {flat} in {root}: there are no class folders inside")
    return {role: found[name] for name, role in roles.items()}, notes


def _clutter(name: str) -> bool:
    """What operating systems leave behind, which is never an image."""
    return name.startswith("._") or name in CLUTTER


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER
