"""Split a CSV into cells, however a spreadsheet saved it. The planner uses this, so no NumPy."""

import codecs
import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from replaybench.data.readers.splits import SPLIT_NAMES
from replaybench.errors import ReplaybenchError
from replaybench.util.files import join_path

SUFFIXES = (".csv", ".tsv")
HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "img", "imagepath"),
    "label": ("label", "class", "category", "target", "classname", "labels"),
    "time": ("time", "timestamp", "date", "datetime"),
}
IMAGE_NAME = re.compile(r"\.(png|jpe?g|bmp|tiff?|gif|webp|p[bgp]m)\b", re.IGNORECASE)
OTHER = "other:"  # before the heading of an unused column
FIRST_ROWS = 50  # these show what the columns are

Line = tuple[int, list[str]]


class NoListError(ReplaybenchError):
    """The table lacks a column of paths, or of labels."""


def read_text(file: Path, encoding: str | None) -> str:
    """In UTF-8, unless the user or the file's byte-order mark says otherwise."""
    content = file.read_bytes()
    marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = encoding or ("utf-16" if marked else "utf-8")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ReplaybenchError(
            f"{file}, line {line} is not {encoding.upper()} text. Save it as UTF-8, or name its "
            "encoding in local.yaml, as in 'reading: {DATASET: {encoding: cp1252}}'."
        ) from None


class Table:
    def __init__(self, file: Path, encoding: str | None = None):
        self.file, self._text = file, read_text(file, encoding)
        opening = self._text[:10_000].lstrip().splitlines() or [""]
        self._declared = opening[0].lower().startswith("sep=") and len(opening[0]) > 4
        by_count = sorted(",;\t", key=opening[0].count, reverse=True)
        self.delimiters = [opening[0][4]] if self._declared else by_count
        """The likeliest first."""

    def lines(self, delimiter: str) -> Iterator[Line]:
        text = io.StringIO(self._text, newline="")
        reader, start = csv.reader(text, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                if any(cells) and not (self._declared and cells[0].lower().startswith("sep=")):
                    yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise self._fault(start, f"{error}. Close its quotes, and save it as CSV") from None

    def _fault(self, line: int, message: str) -> ReplaybenchError:
        return ReplaybenchError(f"{self.file}, line {line}: {message}.")


class Spreadsheet(Table):
    """Iterating gives each line's number, and its path, label, any time, and other cells."""

    def __init__(self, file: Path, encoding: str | None = None):
        super().__init__(file, encoding)
        self.headings: list[str] = []
        self.columns: dict[str, int] = {}
        self.notes: list[str] = []
        self._first_line, self._width = 0, 0
        if not any(map(self._find_headings, self.delimiters)):
            self._do_without_headings(self.delimiters[0])

    def _opening(self, delimiter: str) -> list[Line]:
        self._delimiter = delimiter
        return list(itertools.islice(self.lines(delimiter), FIRST_ROWS))

    def _find_headings(self, delimiter: str) -> bool:
        lines = self._opening(delimiter)
        for place, (number, cells) in enumerate(lines):
            if any(IMAGE_NAME.search(cell) for cell in cells):
                return False
            self.columns = _columns_named(cells)
            if {"path", "label"} <= self.columns.keys():
                self.headings, self._first_line, self._width = cells, number + 1, len(cells)
                if place:
                    self.notes.append(f"Left out what is above line {number} in {self.file}")
                return True
        return False

    def _do_without_headings(self, delimiter: str) -> None:
        """The columns are then path and label, and perhaps a split and a time."""
        rows = [cells for _, cells in self._opening(delimiter)]
        if not rows:
            return
        if len(rows[0]) < 2 or not re.search(r".\.\w+$", rows[0][0]):
            key = "label" if "path" in _columns_named(rows[0]) else "path"
            found = f"{', '.join(rows[0][:8])!r:.200}"
            raise NoListError(f"{self.file} has no column '{key}' among {found}. Name one so.")
        self.columns, self._width = {"path": 0, "label": 1}, len(rows[0])
        spare = [
            place for place in self._unused() if rows[0][place].lower() not in ("", *SPLIT_NAMES)
        ]
        if spare:
            self.columns["time"] = spare[0]

    def _unused(self) -> list[int]:
        return [place for place in range(self._width) if place not in self.columns.values()]

    def heading(self, key: str) -> str:
        return self.headings[self.columns[key]] if self.headings else key

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        for line, cells in self.lines(self._delimiter):
            if line < self._first_line:
                continue
            self._check_cells(line, cells)
            cells += [""] * (self._width - len(cells))
            row = {key: cells[place] for key, place in self.columns.items()}
            if not row["path"]:
                raise self._fault(line, "the path is empty. Fill it in")
            for place in self._unused():
                heading = self.headings[place] if self.headings else ""
                if not heading or OTHER + heading in row:
                    heading = str(place + 1)
                row[OTHER + heading] = cells[place]
            yield line, row

    def _check_cells(self, line: int, cells: list[str]) -> None:
        if any(cells[self._width :]):
            cure = f"Put quotes around a cell that holds '{self._delimiter}'"
            raise self._fault(line, f"{len(cells)} cells are in {self._width} columns. {cure}")
        for cell in cells:
            swallowed = cell.splitlines()[1:]
            if any(self._delimiter in text and IMAGE_NAME.search(text) for text in swallowed):
                raise self._fault(line, "a quote is not closed, and hides later lines. Close it")


def _plain(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.lower()))


def _columns_named(cells: list[str]) -> dict[str, int]:
    """`label2` is the label only if no heading is `label` itself, or another name for it."""
    exact = [_plain(cell) for cell in cells]
    loose, columns = ["".join(filter(str.isalpha, word)) for word in exact], {}
    for key, names in HEADINGS.items():
        places = [words.index(name) for words in (exact, loose) for name in names if name in words]
        if places:
            columns[key] = places[0]
    return columns


def others_in(row: dict[str, str]) -> dict[str, str]:
    return {key.removeprefix(OTHER): cell for key, cell in row.items() if key.startswith(OTHER)}


def located(path: str, folder: Path) -> str:
    """Return a listed file's full path. Accents may be composed otherwise than in its name."""
    forms = [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
    files = [os.path.normpath(join_path(folder, form)) for form in dict.fromkeys(forms)]
    return next(filter(os.path.exists, files), files[0]) if len(files) > 1 else files[0]
