"""Find the files that come with a dataset and were not read, since they may give its groups."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from replaybench.data.readers.folders import image_suffixes, is_clutter
from replaybench.data.readers.metadata import read_metadata
from replaybench.data.readers.spreadsheet import TABLE_SUFFIXES, tables_beside
from replaybench.data.readers.table import ImageTable, unused_columns
from replaybench.errors import ReplaybenchError
from replaybench.util.files import walk

DATA_SUFFIXES = (
    *(*TABLE_SUFFIXES, ".json", ".xml", ".yaml", ".yml", ".xlsx", ".xls", ".ods", ".numbers"),
    *(".feather", ".gz", ".mat", ".pkl", ".npy", ".npz", ".h5", ".db", ".sqlite"),
)
PAPERWORK = re.compile(r"readme|licen[cs]e|citation|.*\.tar\.gz$", re.IGNORECASE)
MAX_BYTES_PER_IMAGE = 10_000  # a larger table beside a dataset is about something else


def with_other_files(table: ImageTable, folder: Path) -> ImageTable:
    """Add to a table a note of the folder's unused files, and those that may hold data."""
    used = set(map(os.path.normpath, (*table.paths, *map(str, table.read))))
    stems = {Path(path).name.partition(".")[0] for path in table.paths}
    others, unread = [], list(table.unread)
    for file in (Path(path) for path in walk(folder) if os.path.normpath(path) not in used):
        parts = file.relative_to(folder).parts
        if parts[0].startswith(".") or any(map(is_clutter, parts)):
            continue
        if PAPERWORK.match(file.name) and file.suffix.lower() not in image_suffixes():
            continue
        others.append(file)
        if not any(part.startswith(".") for part in parts) and _may_hold_data(file, stems):
            unread.append(file.name)
    notes = list(table.notes)
    if others:
        others.sort(key=lambda file: len(file.parts))
        examples = ", ".join(str(file.relative_to(folder)) for file in others[:3])
        notes.append(f"Left out {len(others)} files in {folder}, such as {examples}")
    return replace(table, notes=notes, unread=unread)


def _may_hold_data(file: Path, image_stems: set[str]) -> bool:
    """A text of one or two lines is just a note, unless it is named after an image."""
    if file.suffix.lower() == ".txt":
        is_sidecar = file.name.partition(".")[0] in image_stems
        return is_sidecar or len(file.read_bytes().strip().splitlines()) > 2
    return file.suffix.lower() in DATA_SUFFIXES


def with_tables_beside(table: ImageTable, dataset: Path) -> ImageTable:
    """Mark as unread any table beside a dataset that names most of its images and adds to them.

    Such a table may be about other images of the same names, so it is never used unasked.
    """
    unread, images = list(table.unread), table.paths
    for file in tables_beside(dataset) if images else ():
        with contextlib.suppress(ReplaybenchError, OSError, ValueError):
            if file.stat().st_size > MAX_BYTES_PER_IMAGE * len(images):
                continue
            found = read_metadata([file], images, None)
            if 2 * len(found.listed) >= len(images) and unused_columns(found.columns, table.labels):
                unread.append(f"../{file.name}" if dataset.is_dir() else file.name)
    return replace(table, unread=unread)
