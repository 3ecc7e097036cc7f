"""What the tables that lie among class folders say of each image, such as its patient."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from replaybench.data.readers import spreadsheet
from replaybench.errors import ReplaybenchError

CONVERTED = ".dcm", ".dicom", ".nii", ".npy", ".svs", ".heic", ".raw"
"""What a table may still call images that have been converted."""
Lines = list[list[str]]


class Metadata(NamedTuple):
    columns: dict[str, list[str]]
    """A cell for each image, which is empty where no line names it."""
    files: list[Path]
    listed: set[int]
    """The images that some line names."""
    unclear: str | None
    """Of a line that fits several images: what is wrong, and the cure."""


class Pictures:
    """Finds the images that a cell names: by a path, its end, or a name with any suffix or none.
    A spreadsheet drops a number's leading zeros."""

    def __init__(self, files: Sequence[str]):
        self._files, self._suffixes = files, {*Image.registered_extensions(), *CONVERTED}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for row, file in enumerate(files):
            self._by_name[self._steps(file)[-1]].append(row)

    def _steps(self, text: str) -> list[str]:
        stem, dot, suffix = text.casefold().replace("\\", "/").rpartition(".")
        *folders, name = (stem if dot + suffix in self._suffixes else stem + dot + suffix).split(
            "/"
        )
        return [*folders, name.lstrip("0") or "0" if name.isdecimal() else name]

    def has(self, cell: str) -> bool:
        return self._steps(cell)[-1] in self._by_name

    def named(self, cell: str, line: list[str], table: Path) -> list[int]:
        """Of namesakes, those whose folders agree best with the line and the table's place."""
        steps = self._steps(cell)
        if len(rows := self._by_name.get(steps[-1], [])) < 2:
            return rows
        said = {*steps[:-1], *(each.casefold() for each in (*line, *table.parent.parts))}
        fits = [len(said.intersection(self._steps(self._files[row])[:-1])) for row in rows]
        best = max(fits)
        return [row for row, fit in zip(rows, fits, strict=True) if fit == best]


def read_metadata(tables: Sequence[Path], files: Sequence[str], encoding: str | None) -> Metadata:
    """A table counts if one of its columns names the images."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(files))
    pictures, used, listed, unclear = Pictures(files if tables else []), [], set[int](), None
    for table in tables:
        readings = (_naming(lines, pictures) for lines in _readings(table, encoding))
        if not (found := next(filter(None, readings), None)):
            continue
        key, headings, lines = found
        used.append(table)
        for line in lines:
            rows = pictures.named(line[key], line, table)
            listed.update(rows)
            if len(rows) > 1:
                unclear = (
                    f"'{line[key]}' in {table} may be {files[rows[0]]} or {files[rows[1]]}. "
                    "Write each image's path there."
                )
            for place, (heading, cell) in enumerate(zip(headings, line, strict=False)):
                for row in rows if place != key and cell else ():
                    columns[heading][row] = cell
    return Metadata(dict(columns), used, listed, unclear)


def _naming(lines: Lines, pictures: Pictures) -> tuple[int, list[str], Lines] | None:
    """The column that names the most images, the headings, and the lines that name one."""
    width = max(map(len, lines), default=0)
    named = [
        {line[place] for line in lines if len(line) > place and pictures.has(line[place])}
        for place in range(width)
    ]
    if width < 2 or not any(named):
        return None
    key = max(range(width), key=lambda place: (len(named[place]), _lettered(named[place])))
    places = [n for n, line in enumerate(lines) if len(line) > key and line[key] in named[key]]
    if 2 * len(named[key]) < len(places) and not _lettered(named[key]):  # ages, say, or labels
        return None
    numbers = [str(place + 1) for place in range(width)]
    above = (line for line in lines[: places[0]] if len(line) == width)
    fullest = min(above, key=lambda line: line.count(""), default=numbers)  # and not a title
    headings = [word or number for word, number in zip(fullest, numbers, strict=True)]
    return key, headings, [lines[n] for n in places]


def _lettered(cells: set[str]) -> bool:
    return not all(map(str.isdecimal, cells))


def _readings(table: Path, encoding: str | None) -> Iterator[Lines]:
    if table.suffix.lower() in spreadsheet.SUFFIXES:
        sheet = spreadsheet.Table(table, encoding)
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
            raise ReplaybenchError(f"cannot read {table}: {error}. Mend or move it.") from None
    headings = list(dict.fromkeys(key for record in records for key in record))
    rows = ([record.get(key) for key in headings] for record in records)
    yield [headings, *(["" if cell is None else str(cell) for cell in row] for row in rows)]
