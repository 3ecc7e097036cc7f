"""Read images that a list names: path and label, and perhaps split and time."""

import math
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from replaybench.data.readers.pictures import NUMBER, label_order
from replaybench.data.readers.spreadsheet import Spreadsheet, located, others_in
from replaybench.data.readers.table import ImageTable
from replaybench.errors import ReplaybenchError, unknown
from replaybench.settings.datasets import Source

WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0+|,0)")  # as pandas writes a column that once had a gap


class Entry(NamedTuple):
    file: Path
    line: int
    path: str
    label: str
    split: str
    time: float | None = None
    others: Mapping[str, str] = MappingProxyType({})
    """The cells of its unused columns."""


def read_listing(file: Path, source: Source) -> ImageTable:
    """Read a CSV of images. The values of a column of tasks are numbered, and serve as times."""
    sheet, task_column = Spreadsheet(file, source.encoding), source.task_column
    notes, tasks = list(sheet.notes), dict[str, float]()
    if task_column:
        if task_column not in sheet.headings:
            raise unknown(f"column of {file}:", task_column, sheet.headings)
        sheet.columns.pop("time", None)
        sheet.columns["task"] = sheet.headings.index(task_column)
        order = label_order({row["task"] for _, row in sheet})
        tasks = {name: float(number) for number, name in enumerate(order)}
    if "time" in sheet.columns and "date" in sheet.heading("time").lower():
        if odd := next((line for line, row in sheet if _seconds(row["time"]) is None), None):
            notes.append(f"{file}, line {odd} has no date like 2024-12-31, so no time is read")
            del sheet.columns["time"]

    def entry(line: int, row: dict[str, str]) -> Entry:
        time = _seconds(row["time"]) if "time" in row else tasks.get(row.get("task", ""))
        if "time" in row and time is None:
            raise ReplaybenchError(
                f"{file}, line {line}: the time '{row['time']}' cannot be read. Write a number "
                "with no comma, like 1200.5, or a date like 2024-12-31."
            )
        others = others_in(row)
        if not sheet.headings and NUMBER.fullmatch(row.get("time", "")):  # perhaps it is no time
            others[str(sheet.columns["time"] + 1)] = row["time"]
        path = located(row["path"], file.parent)
        return Entry(file, line, path, row["label"], "train", time, others)

    table = listed_table("csv", (entry(line, row) for line, row in sheet), file, source)
    return replace(table, notes=notes)


def listed_table(layout: str, entries: Iterable[Entry], where: Path, source: Source) -> ImageTable:
    """Gather the lines of one or more lists, each of which must name another image file."""
    places: dict[str, tuple[Path, int]] = {}
    labels, splits, times = [], [], []
    columns: dict[str, list[str]] = {}
    for row, entry in enumerate(entries):
        place, path = f"{entry.file}, line {entry.line}", entry.path
        if not os.path.isfile(path):
            raise ReplaybenchError(
                f"{place}: {path} is not a file. Paths start at the list's folder."
            )
        if path in places:
            file, line = places[path]
            other = f"line {line}" if file == entry.file else f"line {line} of {file}"
            raise ReplaybenchError(f"{place}: {path} is also on {other}. Keep one.")
        places[path] = entry.file, entry.line
        label = unicodedata.normalize("NFC", entry.label)
        if whole := WHOLE_NUMBER.fullmatch(label):
            label = whole[1]
        labels.append(sys.intern(label))
        splits.append(entry.split)
        if entry.time is not None:
            times.append(entry.time)
        for heading in entry.others:
            if heading not in columns:
                columns[heading] = [""] * row
        for heading, cells in columns.items():
            cells.append(sys.intern(entry.others.get(heading, "")))
    if not source.exact_labels:
        _refuse_near_twins(sorted(set(labels) - {""}), where)
    paths = list(places)
    return ImageTable(
        layout=layout,
        where=where,
        pictures=map(Path, paths),
        labels=labels,
        splits=splits,
        place=lambda row: "{}, line {}".format(*places[paths[row]]),
        columns=columns,
        times=times or None,
        paths=paths,
        read={file for file, _ in places.values()},
    )


def _refuse_near_twins(names: list[str], where: Path) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        plain = str(int(plain)) if plain.isdecimal() else plain
        if (first := spellings.setdefault(plain, name)) != name:
            raise ReplaybenchError(
                f"{where} has the labels '{first}' and '{name}'. Spell them alike; or, if they are "
                "two classes, put 'reading: {DATASET: {labels: exact}}' in local.yaml."
            )


def _seconds(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return None
        value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return value if math.isfinite(value) else None
