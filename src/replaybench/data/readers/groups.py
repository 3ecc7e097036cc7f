"""Which column of a list keeps images together, as a patient's or a video's belong together."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from replaybench.errors import unknown

NONE = "none"
"""The answer that says that the images are independent."""
OWN_NAMES = "group", "groups"
TELLING = re.compile(
    "patient|lesion|video|subject|case|study|person|session|clip|series|speaker|writer|slide|scan"
    "|individual|participant|sequence|track|specimen|group|donor|animal|(^|[^a-z])id$"
)
TABLES = ".csv", ".tsv", ".jsonl", ".parquet"
"""Those that we read among images."""
OPAQUE = ".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".feather", ".gz", ".mat", ".pkl"
TEXT = ".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml"
"""With the opaque ones, the files that may hold groups."""
MANY = 10  # values of a column, beyond those of a camera, a sex or a fold


class Groups(NamedTuple):
    names: Sequence[Any] | None = None
    """Of each item's group."""
    suspect: str | None = None
    """An unused column that looks like one of groups, or a file that may hold them."""
    column: str | None = None


def groups_among(
    columns: Mapping[str, Sequence[Any]], labels: Sequence[Any], chosen: str | None
) -> Groups:
    """`columns` are the unused ones. An image with an empty cell stands alone. Names that differ
    only in case or spacing are one group, which can never leak."""
    if chosen == NONE:
        return Groups()
    if chosen and chosen not in columns:
        raise unknown("column of groups", chosen, [*columns, NONE])
    column = chosen or next((name for name in columns if name.lower().strip() in OWN_NAMES), None)
    cells = enumerate(columns[column] if column else [None] * len(labels))
    names = [row if cell in ("", None) else str(cell).strip().casefold() for row, cell in cells]
    suspects = (
        name
        for name, others in columns.items()
        if not chosen and _looks_like(name, others, labels) and _joins(others, names)
    )
    return Groups(names if column else None, next(suspects, None), column)


def _joins(cells: Sequence[Any], groups: Sequence[Any]) -> bool:
    """Whether some value is found in two of the groups."""
    pairs = {pair for pair in zip(cells, groups, strict=True) if pair[0] not in ("", None)}
    return len(pairs) > len({cell for cell, _ in pairs})


def _looks_like(name: str, cells: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Its values repeat and are not the labels; and its name says so, or each has one label, or
    they are many and are no numbers."""
    filled = [
        (cell, label) for cell, label in zip(cells, labels, strict=True) if cell not in ("", None)
    ]
    counts, pairs = Counter(cell for cell, _ in filled), len(set(filled))
    if not 1 < len(counts) < len(filled) or len(counts) == pairs == len(set(labels)):
        return False
    repeated = sum(count for count in counts.values() if count > 1)
    telling = TELLING.search(re.sub(r"(?<=[a-z])I[Dd]$", "_id", name).lower())
    are_names = len(counts) >= MANY and all(re.search(r"[^\W\d]", str(cell)) for cell in counts)
    return bool(telling) or ((are_names or pairs == len(counts)) and 2 * repeated >= len(cells))


def tables_above(dataset: Path) -> list[Path]:
    files = dataset.resolve().parent.glob("[!.]*")
    return sorted(file for file in files if file.suffix.lower() in TABLES)


def question_of_groups(suspect: str, where: object) -> str:
    if suspect.lower().endswith(OPAQUE + TEXT):
        return (
            f"does {suspect} say which images of {where} belong together, as a patient's do? We "
            "must draw a split, and cannot find each image's group there. Put a CSV into that "
            "folder, with the columns file and group and a line for every image; or, if they are "
            "independent, put "
            f"'reading: {{DATASET: {{group: {NONE}}}}}' in local.yaml."
        )
    return (
        f"do the images of {where} that share a '{suspect}' belong together? We must draw a split, "
        "and they could leak across it. Put "
        f"'reading: {{DATASET: {{group: {json.dumps(suspect)}}}}}' in "
        f"local.yaml; or, if they are independent, 'group: {NONE}'."
    )
