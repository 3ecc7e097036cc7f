"""Read a CSV, however a spreadsheet saved it.

The planner imports this module, so it must not import NumPy.
"""

import codecs
import csv
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from replaybench.data.readers.splits import SPLIT_NAMES
from replaybench.errors import ReplaybenchError
from replaybench.util.files import join_path

SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*SUFFIXES, ".jsonl", ".parquet")
"""The kinds of table that may describe a folder of images."""
HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "img", "imagepath"),
    "label": ("label", "class", "category", "target", "classname", "labels"),
    "time": ("time", "timestamp", "date", "datetime"),
}
IMAGE_NAME = re.compile(r"\.(png|jpe?g|bmp|tiff?|gif|webp|p[bgp]m)\b", re.IGNORECASE)
FIRST_ROWS = 50  # these show what the columns are

Line = tuple[int, list[str]]


class NoListError(ReplaybenchError):
    """The table lacks a column of paths, or of labels."""


class ListedImage(NamedTuple):
    """A line of a list of images."""

    file: Path
    line: int
    path: str
    label: str
    others: dict[str, str]
    """Its other cells, by heading."""
    split: str = "train"


def read_text(file: Path, encoding: str | None) -> str:
    """Return a file's text: in `encoding`, or else UTF-16 if it is so marked, or else UTF-8."""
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


class CsvFile:
    """A text file of cells, separated by commas, semicolons or tabs."""

    def __init__(self, file: Path, encoding: str | None = None):
        self.file, self._text = file, read_text(file, encoding)
        opening = self._text[:10_000].lstrip().splitlines() or [""]
        self._has_sep_line = opening[0].lower().startswith("sep=") and len(opening[0]) > 4
        by_count = sorted(",;\t", key=opening[0].count, reverse=True)
        self.delimiters = [opening[0][4]] if self._has_sep_line else by_count
        """The possible delimiters, the likeliest first."""

    def lines(self, delimiter: str) -> Iterator[Line]:
        """Yield the number and the stripped cells of each line that is not empty."""
        text = io.StringIO(self._text, newline="")
        reader, start = csv.reader(text, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                if any(cells) and not (self._has_sep_line and cells[0].lower().startswith("sep=")):
                    yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise self._error(start, f"{error}. Close its quotes, and save it as CSV") from None

    def _error(self, line: int, message: str) -> ReplaybenchError:
        return ReplaybenchError(f"{self.file}, line {line}: {message}.")


class ImageList(CsvFile):
    """A CSV with columns of paths and labels. Iterating over it yields a `ListedImage` per line.

    Without headings, its columns are the path and the label, and perhaps a split and a time.
    """

    def __init__(self, file: Path, encoding: str | None = None):
        super().__init__(file, encoding)
        self.notes: list[str] = []
        self.has_headings = any(map(self._find_headings, self.delimiters))
        if not self.has_headings:
            self._number_columns(self.delimiters[0])

    @property
    def time_heading(self) -> str | None:
        """The heading of the column that gives each image's time, if there is one."""
        return self._headings[self._columns["time"]] if "time" in self._columns else None

    def _find_headings(self, delimiter: str) -> bool:
        for skipped, (line, cells) in enumerate(
            itertools.islice(self.lines(delimiter), FIRST_ROWS)
        ):
            if any(IMAGE_NAME.search(cell) for cell in cells):
                return False
            columns = _known_columns(cells)
            if {"path", "label"} <= columns.keys():
                self._delimiter, self._columns, self._first_line = delimiter, columns, line + 1
                self._headings: list[str] = []
                for number, cell in enumerate(cells, 1):
                    self._headings.append(str(number) if cell in ("", *self._headings) else cell)
                if skipped:
                    self.notes.append(f"Left out what is above line {line} in {self.file}")
                return True
        return False

    def _number_columns(self, delimiter: str) -> None:
        self._delimiter, self._columns, self._first_line = delimiter, {"path": 0, "label": 1}, 0
        _, cells = next(self.lines(delimiter), (0, []))
        if cells and (len(cells) < 2 or not re.search(r".\.\w+$", cells[0])):
            key = "label" if "path" in _known_columns(cells) else "path"
            found = f"{', '.join(cells[:8])!r:.200}"
            raise NoListError(f"{self.file} has no column '{key}' among {found}. Name one so.")
        self._headings = [str(number + 1) for number in range(len(cells))]
        for index in range(2, len(cells)):
            if cells[index].lower() not in ("", *SPLIT_NAMES):
                self._columns.setdefault("time", index)

    def __iter__(self) -> Iterator[ListedImage]:
        for line, cells in self.lines(self._delimiter):
            if line < self._first_line:
                continue
            self._check_cells(line, cells)
            row = dict.fromkeys(self._headings, "") | dict(zip(self._headings, cells, strict=False))
            path, label = (row.pop(self._headings[self._columns[key]]) for key in ("path", "label"))
            if not path:
                raise self._error(line, "the path is empty. Fill it in")
            yield ListedImage(self.file, line, path, label, row)

    def _check_cells(self, line: int, cells: list[str]) -> None:
        if any(cells[len(self._headings) :]):
            problem = f"{len(cells)} cells are in {len(self._headings)} columns"
            fix = f"Put quotes around a cell that holds '{self._delimiter}'"
            raise self._error(line, f"{problem}. {fix}")
        for cell in cells:
            swallowed = cell.splitlines()[1:]
            if any(self._delimiter in text and IMAGE_NAME.search(text) for text in swallowed):
                raise self._error(line, "a quote is not closed, and hides later lines. Close it")


def _known_columns(headings: list[str]) -> dict[str, int]:
    """Find the path, label and time columns. `label2` counts only if nothing fits better."""
    exact = ["".join(filter(str.isalnum, heading.lower())) for heading in headings]
    without_digits = ["".join(filter(str.isalpha, word)) for word in exact]
    columns: dict[str, int] = {}
    for words, (key, names) in itertools.product((exact, without_digits), HEADINGS.items()):
        for name in names:
            if name in words:
                columns.setdefault(key, words.index(name))
    return columns


def tables_beside(dataset: Path) -> list[Path]:
    """Return the tables in the folder that holds a dataset's own folder or file."""
    files = dataset.resolve().parent.glob("[!.]*")
    return sorted(f for f in files if f.suffix.lower() in TABLE_SUFFIXES and f != dataset.resolve())


def located(path: str, folder: Path) -> str:
    """Return a listed file's full path. Accents may be composed otherwise than in its name."""
    forms = [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
    files = [os.path.normpath(join_path(folder, form)) for form in dict.fromkeys(forms)]
    return next(filter(os.path.exists, files), files[0]) if len(files) > 1 else files[0]
