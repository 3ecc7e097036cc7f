"""Recognise the form of a dataset's files, and pass them to the right reader."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from replaybench.data.readers.archives import unpacked
from replaybench.data.readers.arrays import read_arrays
from replaybench.data.readers.folders import (
    has_split_folders,
    image_suffixes,
    images_below,
    read_class_folders,
    subfolders,
)
from replaybench.data.readers.listings import read_listing
from replaybench.data.readers.official import read_digits, read_official
from replaybench.data.readers.other_files import with_other_files, with_tables_beside
from replaybench.data.readers.questions import NONE
from replaybench.data.readers.split_lists import CUB_FILES, read_cub, read_split_lists
from replaybench.data.readers.splits import TRAIN_NAMES
from replaybench.data.readers.spreadsheet import SUFFIXES
from replaybench.data.readers.table import DatasetCopy, ImageTable, interpret
from replaybench.settings.datasets import DATASETS, Source
from replaybench.util.files import walk


@contextlib.contextmanager
def open_dataset(source: Source, path: Path) -> Iterator[DatasetCopy]:
    """Open the file, folder or archive at `path`. Its pictures can be read within the context."""
    named = DATASETS.get(source.dataset)
    class_names = named.class_names if named else ()
    if named and len(named.checksums) == 1 and (path / min(named.checksums)).is_file():
        path = path / min(named.checksums)  # a download folder, with its one archive
    with contextlib.ExitStack() as stack:
        if source.path is None and source.dataset == "digits":
            table = read_digits()
        elif path.is_dir():
            table = _read_directory(path, source, class_names)
        elif path.suffix.lower() == ".parquet":
            table = _read_parquet(path, [path])
        elif path.suffix.lower() == ".npz":
            table = read_arrays(path)
        elif path.suffix.lower() in SUFFIXES:
            table = read_listing(path, source)
        else:
            table = _read_directory(stack.enter_context(unpacked(path)), source, class_names)
        if source.path and not source.group:
            table = with_tables_beside(table, Path(source.path))
        yield interpret(table, source, class_names)


def read_folder(root: Path, source: Source) -> DatasetCopy:
    """Read a folder for each class. It draws no split, so it never asks about groups or labels."""
    source = replace(source, group=NONE, exact_labels=True)
    return interpret(with_other_files(read_class_folders(root, source), root), source, ())


def _read_directory(top: Path, source: Source, class_names: tuple[str, ...]) -> ImageTable:
    """Read whatever a folder holds, looking through any folders that merely wrap it."""
    root, beside = top, list[Path]()
    while True:
        if table := read_official(root, class_names):
            return table
        if table := _read_lists(root, source):
            return with_other_files(table, top)
        inner = subfolders(root)
        if len(inner) != 1 or inner[0].name.lower() in TRAIN_NAMES:
            return with_other_files(read_class_folders(root, source, beside), top)
        beside += root.glob("[!.]*")
        root = inner[0]


def _read_parquet(root: Path, files: list[Path]) -> ImageTable:
    from replaybench.data.readers.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(root, files)


def _read_lists(root: Path, source: Source) -> ImageTable | None:
    """Read a folder whose labels are in Parquet files or lists, if it is one."""
    if files := _parquet_files(root):
        return _read_parquet(root, files)
    if all((root / name).is_file() for name in CUB_FILES):
        return read_cub(root, source)
    if has_split_folders(root) or source.split_folders:
        return None
    if table := read_split_lists(root, source):
        return table
    lists = [file for file in root.glob("[!.]*") if file.suffix.lower() in SUFFIXES]
    if len(lists) == 1 and len({Path(path).parent for path in images_below(root)}) == 1:
        return read_listing(lists[0], source)  # one CSV, and no class folders
    return None


def _parquet_files(root: Path) -> list[Path]:
    """Return a folder's Parquet files, unless its subfolders hold images."""
    tables, suffixes = [], image_suffixes()
    for file in map(Path, walk(root)):
        parts = file.relative_to(root).parts
        if any(part.startswith(".") for part in parts):
            continue
        if file.suffix.lower() == ".parquet":
            tables.append(file)
        elif file.suffix.lower() in suffixes and len(parts) > 1:
            return []
    return tables
