"""Which column of a list keeps images together, as a patient's or a video's belong together."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from replaybench.errors import unknown

NONE = "none"
"""The answer that says that the images are independent."""
OWN_NAMES = "group", "groups"
TELLING = re.compile(
    "patient|lesion|video|subject|case|study|person|session|clip|series|speaker|writer|slide|scan"
    "|individual|participant|sequence|track|specimen|group|donor|animal|(^|[^a-z])id$"
)


UNREAD = ".xlsx", ".xls", ".ods", ".numbers"
"""Tables that may hold groups, and that we cannot read."""
MANY = 10  # values of a column, beyond those of a camera, a sex or a fold


class Groups(NamedTuple):
    names: Sequence[Any] | None = None
    """Of each item's group."""
    suspect: str | None = None
    """An unused column that looks like one of groups, or a table that we cannot read."""
    column: str | None = None


def groups_among(
    columns: Mapping[str, Sequence[Any]], labels: Sequence[Any], chosen: str | None
) -> Groups:
    """`columns` are the unused ones. An image with an empty cell stands alone."""
    if chosen == NONE:
        return Groups()
    if chosen and chosen not in columns:
        raise unknown("column of groups", chosen, [*columns, NONE])
    column = chosen or next((name for name in columns if name.lower().strip() in OWN_NAMES), None)
    cells = enumerate(columns[column] if column else [None] * len(labels))
    names = [row if cell in ("", None) else str(cell) for row, cell in cells]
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


def question_of_groups(suspect: str, where: object) -> str:
    if suspect.lower().endswith(UNREAD):
        return (
            f"does {suspect} say which images of {where} belong together, as a patient's do? We "
            "must draw a split. Save it as CSV in its place; or, if they are independent, put "
            f"'reading: {{DATASET: {{group: {NONE}}}}}' in local.yaml."
        )
    return (
        f"do the images of {where} that share a '{suspect}' belong together? We must draw a split, "
        "and they could leak across it. Put "
        f"'reading: {{DATASET: {{group: {json.dumps(suspect)}}}}}' in "
        f"local.yaml; or, if they are independent, 'group: {NONE}'."
    )
