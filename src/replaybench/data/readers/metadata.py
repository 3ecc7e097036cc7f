"""Read what the tables among class folders say about each image, such as its patient."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from replaybench.data.readers import spreadsheet
from replaybench.errors import ReplaybenchError

CONVERTED = ".dcm", ".dicom", ".nii", ".npy", ".svs", ".heic", ".raw"
"""Suffixes that a table may still give to images that have since been converted."""
Lines = list[list[str]]


class Metadata(NamedTuple):
    """What some tables say about a list of images."""

    columns: dict[str, list[str]]
    """By heading, a cell for each image. It is empty where no line names the image."""
    files: list[Path]
    """The tables that name any of the images."""
    listed: set[int]
    """The indices of the images that some line names."""
    ambiguity: str | None
    """An error message, if a line fits several images."""


class _ImageNames:
    """Finds the images that a cell names: by a path, its end, or a name with or without suffix."""

    def __init__(self, files: Sequence[str]):
        self._files, self._suffixes = files, {*Image.registered_extensions(), *CONVERTED}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for row, file in enumerate(files):
            self._by_name[self._parts(file)[-1]].append(row)

    def _parts(self, text: str) -> list[str]:
        *folders, name = text.casefold().replace("\\", "/").split("/")
        stem, dot, suffix = name.rpartition(".")
        if dot + suffix in self._suffixes:
            name = stem
        if name.isdecimal():  # a spreadsheet drops leading zeros
            name = name.lstrip("0") or "0"
        return [*folders, name]

    def has(self, cell: str) -> bool:
        return self._parts(cell)[-1] in self._by_name

    def find(self, cell: str, line: list[str], table: Path) -> list[int]:
        """Of images with one name, return those whose folders best fit the line and the table."""
        *folders, name = self._parts(cell)
        if len(rows := self._by_name.get(name, [])) < 2:
            return rows
        words = {*folders, *(each.casefold() for each in (*line, *table.parent.parts))}
        fits = [len(words.intersection(self._parts(self._files[row])[:-1])) for row in rows]
        best = max(fits)
        return [row for row, fit in zip(rows, fits, strict=True) if fit == best]


def read_metadata(tables: Sequence[Path], files: Sequence[str], encoding: str | None) -> Metadata:
    """Join to the image `files` each table that has a column of their names."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(files))
    names = _ImageNames(files if tables else [])
    used, listed, ambiguity = [], set[int](), None
    for table in tables:
        attempts = (_find_names(lines, names) for lines in _parsings(table, encoding))
        if not (found := next(filter(None, attempts), None)):
            continue
        key, headings, lines = found
        used.append(table)
        for line in lines:
            rows = names.find(line[key], line, table)
            listed.update(rows)
            if len(rows) > 1:
                ambiguity = (
                    f"'{line[key]}' in {table} may be {files[rows[0]]} or {files[rows[1]]}. "
                    "Write each image's path there."
                )
            for index, (heading, cell) in enumerate(zip(headings, line, strict=False)):
                for row in rows if index != key and cell else ():
                    columns[heading][row] = cell
    return Metadata(dict(columns), used, listed, ambiguity)


def _find_names(lines: Lines, names: _ImageNames) -> tuple[int, list[str], Lines] | None:
    """Return the column that names the most images, the headings, and the lines that name one."""
    width = max(map(len, lines), default=0)
    named: list[set[str]] = [set() for _ in range(width)]
    for line in lines:
        for index, cell in enumerate(line):
            if names.has(cell):
                named[index].add(cell)
    if width < 2 or not any(named):
        return None
    is_text = [not all(map(str.isdecimal, cells)) for cells in named]
    key = max(range(width), key=lambda index: (len(named[index]), is_text[index]))
    rows = [n for n, line in enumerate(lines) if len(line) > key and line[key] in named[key]]
    if 2 * len(named[key]) < len(rows) and not is_text[key]:  # numbers that repeat, such as ages
        return None
    numbers = [str(index + 1) for index in range(width)]
    above = (line for line in lines[: rows[0]] if len(line) == width)
    fullest = min(above, key=lambda line: line.count(""), default=numbers)  # and not a title
    headings = [word or number for word, number in zip(fullest, numbers, strict=True)]
    return key, headings, [lines[n] for n in rows]


def _parsings(table: Path, encoding: str | None) -> Iterator[Lines]:
    """Yield a table's lines; for a CSV, once with each possible delimiter."""
    if table.suffix.lower() in spreadsheet.SUFFIXES:
        sheet = spreadsheet.CsvFile(table, encoding)
        for delimiter in sheet.delimiters:
            yield [cells for _, cells in sheet.lines(delimiter)]
        return
    if table.suffix.lower() == ".parquet":
        from pyarrow import parquet

        records = parquet.read_table(table).to_pylist()
    else:
        try:
            text = spreadsheet.read_text(table, encoding)
            records = [dict(json.loads(line)) for line in text.split("\n") if line.strip()]
        except (ValueError, TypeError) as error:
            raise ReplaybenchError(f"cannot read {table}: {error}. Fix or move it.") from None
    headings = list(dict.fromkeys(key for record in records for key in record))
    rows = ([record.get(key) for key in headings] for record in records)
    yield [headings, *(["" if cell is None else str(cell) for cell in row] for row in rows)]
