"""Read a CSV that lists images: path and label, and perhaps split and time."""

import math
import os
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from replaybench.data.folders import Files
from replaybench.data.pictures import Copy, choose_splits, label_order
from replaybench.data.spreadsheet import read_rows
from replaybench.errors import ReplaybenchError


def read_listing(file: Path, official_names: Sequence[str] = ()) -> Copy:
    lines: dict[str, int] = {}
    words: dict[str, str] = {}  # one string for each label and split, however many rows have it
    rows = []
    for line, row in read_rows(file):
        path, place = row["path"], f"{file}, line {line}"
        if not os.path.isfile(path):
            raise ReplaybenchError(
                f"{place}: {path} is not a file. Paths start at the CSV's folder."
            )
        if lines.setdefault(path, line) != line:
            raise ReplaybenchError(f"{place}: {path} is also on line {lines[path]}. Keep one.")
        label, split = unicodedata.normalize("NFC", row["label"]), row.get("split", "train").lower()
        time = _seconds(row["time"], place) if "time" in row else None
        rows.append((words.setdefault(split, split), words.setdefault(label, label), path, time))
    if not rows:
        raise ReplaybenchError(f"{file} lists no image. Give it a line of path and label for each.")
    roles, notes = choose_splits({row[0] for row in rows}, file)
    rows = [row for row in rows if row[0] in roles]
    names = label_order({row[1] for row in rows}, official_names)
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (first := spellings.setdefault(plain, name)) != name:
            notes.append(
                f"{file} has the labels '{first}' and '{name}', which count as two classes"
            )
    labels = {name: label for label, name in enumerate(names)}
    items = Files([(roles[split], labels[name], path) for split, name, path, _ in rows])
    times = [time for *_, time in rows if time is not None]
    return Copy("csv", names, items, notes, times or None)


def _seconds(text: str, place: str) -> float:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
            value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            value = math.nan
    if not math.isfinite(value):
        raise ReplaybenchError(
            f"{place}: the time '{text}' cannot be read. Write a number, or a date like 2024-12-31."
        )
    return value
