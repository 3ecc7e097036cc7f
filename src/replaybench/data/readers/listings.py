"""Read a list of images: a path and a label on each line, and perhaps other columns."""

import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from replaybench.data.readers.spreadsheet import ImageList, ListedImage, located
from replaybench.data.readers.table import NUMBER, ImageTable, label_order
from replaybench.errors import ReplaybenchError, unknown
from replaybench.settings.datasets import Source

WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0+|,0)")  # as pandas writes a column that once had a gap


def read_listing(file: Path, source: Source) -> ImageTable:
    """Read a CSV of images. The values of a column of tasks are numbered, and serve as times."""
    sheet = ImageList(file, source.encoding)
    images = (image._replace(path=located(image.path, file.parent)) for image in sheet)
    table = listed_table("csv", images, file, source)
    columns, notes, heading = dict(table.columns), sheet.notes, sheet.time_heading
    times: list[float] = []
    if source.task_column:
        if source.task_column not in columns:
            raise unknown(f"column of {file}:", source.task_column, columns)
        tasks = columns.pop(source.task_column)
        numbers = {name: float(number) for number, name in enumerate(label_order(set(tasks)))}
        times = [numbers[task] for task in tasks]
    elif heading and heading in columns:
        cells = columns[heading]
        times = list(_times(cells))
        if len(times) == len(cells):
            if sheet.has_headings or not NUMBER.fullmatch(cells[0]):  # else it may be a group
                del columns[heading]
        elif "date" in heading.lower():
            notes.append(f"{table.place(len(times))} has no date like 2024-12-31, so none is read")
            times = []
        else:
            raise ReplaybenchError(
                f"{table.place(len(times))}: the time '{cells[len(times)]}' cannot be read. Write "
                "a number with no comma, like 1200.5, or a date like 2024-12-31."
            )
    return replace(table, columns=columns, times=times or None, notes=notes)


def listed_table(
    layout: str, images: Iterable[ListedImage], where: Path, source: Source
) -> ImageTable:
    """Make a table from the lines of one or more lists. Each must name another image file."""
    lines: dict[str, tuple[Path, int]] = {}
    labels, splits = [], []
    columns: dict[str, list[str]] = {}
    for row, image in enumerate(images):
        place, path = f"{image.file}, line {image.line}", image.path
        if not os.path.isfile(path):
            raise ReplaybenchError(
                f"{place}: {path} is not a file. Paths start at the list's folder."
            )
        if path in lines:
            file, line = lines[path]
            other = f"line {line}" if file == image.file else f"line {line} of {file}"
            raise ReplaybenchError(f"{place}: {path} is also on {other}. Keep one.")
        lines[path] = image.file, image.line
        label = unicodedata.normalize("NFC", image.label)
        if whole := WHOLE_NUMBER.fullmatch(label):
            label = whole[1]
        labels.append(sys.intern(label))
        splits.append(image.split)
        for heading in image.others:
            if heading not in columns:
                columns[heading] = [""] * row
        for heading, cells in columns.items():
            cells.append(sys.intern(image.others.get(heading, "")))
    if not source.exact_labels:
        _refuse_similar_labels(sorted(set(labels) - {""}), where)
    paths = list(lines)
    return ImageTable(
        layout=layout,
        where=where,
        pictures=map(Path, paths),
        labels=labels,
        splits=splits,
        place=lambda row: "{}, line {}".format(*lines[paths[row]]),
        columns=columns,
        paths=paths,
        read={file for file, _ in lines.values()},
    )


def _refuse_similar_labels(names: list[str], where: Path) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        plain = str(int(plain)) if plain.isdecimal() else plain
        if (first := spellings.setdefault(plain, name)) != name:
            raise ReplaybenchError(
                f"{where} has the labels '{first}' and '{name}'. Spell them alike; or, if they are "
                "two classes, put 'reading: {DATASET: {labels: exact}}' in local.yaml."
            )


def _times(cells: Sequence[str]) -> Iterator[float]:
    """Yield each cell as a number, or as a date in seconds, up to the first that is neither."""
    for cell in cells:
        try:
            value = float(cell)
        except ValueError:
            try:
                moment = datetime.fromisoformat(cell)
            except ValueError:
                return
            value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if not math.isfinite(value):
            return
        yield value
