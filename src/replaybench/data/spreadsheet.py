"""Split a CSV into cells, however a spreadsheet saved it. The planner uses this, so no NumPy."""

import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path

from replaybench.errors import ReplaybenchError
from replaybench.files import decode

SUFFIXES = (".csv", ".tsv")
HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "img", "imagepath"),
    "label": ("label", "class", "category", "target", "classname", "labels"),
    "split": ("split", "set", "subset"),
    "time": ("time", "timestamp", "date", "datetime"),
}


def read_rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number and its path, label and any split and time. Paths are made whole."""
    lines = io.StringIO(decode(file.read_bytes()), newline="")
    first, skipped = lines.readline(), 0
    if first.lower().startswith("sep=") and len(first) > 4:
        delimiter, skipped = first[4], 1
    else:
        delimiter = max(",;\t", key=first.count)
        lines.seek(0)
    reader, columns = csv.reader(lines, delimiter=delimiter), dict[str, int]()
    try:
        for raw in reader:
            if not any(cells := [cell.strip() for cell in raw]):
                continue
            if not columns:
                columns = _columns(cells, file)
                if not _names_a_file(cells[0]):
                    continue
            line = reader.line_num + skipped
            row = {key: "".join(cells[place : place + 1]) for key, place in columns.items()}
            for key in (key for key, value in row.items() if not value):
                raise ReplaybenchError(f"{file}, line {line}: the {key} is empty. Fill it in.")
            yield line, row | {"path": _located(row["path"], file)}
    except csv.Error as error:
        raise ReplaybenchError(
            f"{file}, line {reader.line_num}: {error}. Save it as CSV."
        ) from None


def _names_a_file(cell: str) -> bool:
    return "." in cell[1:]


def _columns(cells: list[str], file: Path) -> dict[str, int]:
    """Without headings, the columns are path, label and, if there is a third, time."""
    if _names_a_file(cells[0]) and len(cells) > 1:
        return dict(zip(("path", "label", "time"), range(len(cells)), strict=False))
    words = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
    columns = {}
    for key, names in HEADINGS.items():
        if name := next((name for name in names if name in words), None):
            columns[key] = words.index(name)
        elif key in ("path", "label"):
            raise ReplaybenchError(
                f"{file} has no column '{key}' among {', '.join(cells[:8])!r:.200}. Name one so."
            )
    return columns


def _located(path: str, file: Path) -> str:
    found = os.path.join(file.parent, os.path.expanduser(path))
    return os.path.normpath(
        found if "\\" not in path or os.path.exists(found) else found.replace("\\", "/")
    )
