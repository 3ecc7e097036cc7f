"""Find the tables that come with a dataset and were not read, since they may give its groups."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from replaybench.data.readers.groups import TABLES, tables_above
from replaybench.data.readers.metadata import read_metadata
from replaybench.data.readers.table import unused_columns
from replaybench.errors import ReplaybenchError

DATA_SUFFIXES = (
    *(*TABLES, ".txt", ".json", ".xml", ".yaml", ".yml", ".xlsx", ".xls", ".ods", ".numbers"),
    *(".feather", ".gz", ".mat", ".pkl", ".npy", ".npz", ".h5", ".db", ".sqlite"),
)
NO_TABLE = re.compile(r"readme|licen[cs]e|citation|.*\.tar\.gz$", re.IGNORECASE)
MOST_BYTES = 10_000  # for each image. A larger table beside a dataset is about something else.


def unread_among(files: Iterable[str], read: Collection[Path], images: Sequence[str]) -> list[str]:
    """Return the names of the data files among `files` that are not in `read`.

    A text of one or two lines is a note, unless it is named after an image.
    """
    stems, found = {Path(image).name.partition(".")[0] for image in images}, []
    for file in map(Path, files):
        if file.suffix.lower() not in DATA_SUFFIXES or file in read or NO_TABLE.match(file.name):
            continue
        may_be_note = file.suffix.lower() == ".txt" and file.name.partition(".")[0] not in stems
        if not may_be_note or len(file.read_bytes().strip().splitlines()) > 2:
            found.append(file.name)
    return found


def unread_beside(dataset: Path, images: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return the tables beside a dataset that name most of its images, and say more of them.

    Such a table may be about other images of the same names, so it is never used unasked.
    """
    found = []
    for table in tables_above(dataset) if images else ():
        with contextlib.suppress(ReplaybenchError, OSError, ValueError):
            if table.stat().st_size > MOST_BYTES * len(images):
                continue
            said = read_metadata([table], images, None)
            if 2 * len(said.listed) >= len(images) and unused_columns(said.columns, labels):
                found.append(f"../{table.name}" if dataset.is_dir() else table.name)
    return found
