"""Read images that a list names: path and label, and perhaps split and time."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from replaybench.data.readers.folders import Files
from replaybench.data.readers.groups import groups_among
from replaybench.data.readers.pictures import DatasetCopy, label_order
from replaybench.data.readers.splits import choose_splits
from replaybench.data.readers.spreadsheet import Spreadsheet, located, others_in
from replaybench.errors import ReplaybenchError, unknown
from replaybench.spec.catalog import Source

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


def read_listing(file: Path, source: Source, official_names: Sequence[str] = ()) -> DatasetCopy:
    """The values of a column of tasks are numbered in order, and serve as the images' times."""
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
    if unused := [
        name
        for name in sheet.unused_columns()
        if name.lower() not in ("group", str(source.group).lower())
    ]:
        notes.append(f"Left out the columns {', '.join(unused)} in {file}")

    def entry(line: int, row: dict[str, str]) -> Entry:
        time = _seconds(row["time"]) if "time" in row else tasks.get(row.get("task", ""))
        if "time" in row and time is None:
            raise ReplaybenchError(
                f"{file}, line {line}: the time '{row['time']}' cannot be read. Write a number "
                "with no comma, like 1200.5, or a date like 2024-12-31."
            )
        path = located(row["path"], file.parent)
        return Entry(
            file, line, path, row["label"], row.get("split", "train"), time, others_in(row)
        )

    split_from = f"the column {sheet.heading('split')}" if "split" in sheet.columns else ""
    entries = (entry(line, row) for line, row in sheet)
    return listed_copy("csv", entries, file, source, official_names, notes, split_from)


def listed_copy(
    layout: str,
    entries: Iterable[Entry],
    where: Path,
    source: Source,
    official_names: Sequence[str],
    notes: list[str],
    split_from: str,
) -> DatasetCopy:
    rows = _checked(entries)
    if not rows:
        raise ReplaybenchError(f"{where} lists no image. Give each a line of path and label.")
    roles, unused_splits = choose_splits({row[0] for row in rows}, where)
    rows = [row for row in rows if row[0] in roles]
    names = label_order({row[1] for row in rows}, official_names)
    if not source.exact_labels:
        _refuse_near_twins(names, where)
    labels = {name: label for label, name in enumerate(names)}
    items = Files([(roles[split], labels[name], path) for split, name, path, *_ in rows])
    times = [row[3] for row in rows if row[3] is not None]
    headings = dict.fromkeys(heading for row in rows for heading in row[4])
    others = {heading: [row[4].get(heading) for row in rows] for heading in headings}
    groups = groups_among(others, [row[1] for row in rows], source.group)
    return DatasetCopy(
        layout, names, items, notes + unused_splits, times or None, split_from, groups
    )


def _checked(
    entries: Iterable[Entry],
) -> list[tuple[str, str, str, float | None, Mapping[str, str]]]:
    """Each one's split, label, path, time and other cells."""
    places: dict[str, tuple[Path, int]] = {}
    words: dict[str, str] = {}  # one string for each label and split, however many rows have it
    rows = []
    for entry in entries:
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
        label, split = unicodedata.normalize("NFC", entry.label), entry.split.lower()
        if whole := WHOLE_NUMBER.fullmatch(label):
            label = whole[1]
        split, label = words.setdefault(split, split), words.setdefault(label, label)
        rows.append((split, label, path, entry.time, entry.others))
    return rows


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
