"""Which column of a list keeps images together, as a patient's or a video's belong together."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from replaybench.errors import unknown

NONE = "none"
"""The answer that says that the images are independent."""
TELLING = re.compile(
    "patient|lesion|video|subject|case|study|person|session|clip|series|speaker|writer|slide|scan"
    "|individual|participant|sequence|track|specimen|group|(^|[^a-z])id$"
)


class Groups(NamedTuple):
    names: Sequence[Any] | None = None
    """Of each item's group."""
    suspect: str | None = None
    """An unused column that looks like one of groups."""


def groups_among(
    columns: Mapping[str, Sequence[Any]], labels: Sequence[Any], chosen: str | None
) -> Groups:
    """`columns` are the unused ones. An image with an empty cell stands alone."""
    chosen = chosen or next((name for name in columns if name.lower().strip() == "group"), None)
    if chosen == NONE:
        return Groups()
    if chosen:
        if chosen not in columns:
            raise unknown("column of groups", chosen, [*columns, NONE])
        cells = enumerate(columns[chosen])
        return Groups([row if cell in ("", None) else str(cell) for row, cell in cells])
    suspects = (name for name, cells in columns.items() if _looks_like(name, cells, labels))
    return Groups(suspect=next(suspects, None))


def _looks_like(name: str, cells: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Its values repeat and are not the labels; and its name says so, or each has one label."""
    filled = [
        (cell, label) for cell, label in zip(cells, labels, strict=True) if cell not in ("", None)
    ]
    counts, pairs = Counter(cell for cell, _ in filled), len(set(filled))
    if not 1 < len(counts) < len(filled) or len(counts) == pairs == len(set(labels)):
        return False
    repeated = sum(count for count in counts.values() if count > 1)
    telling = TELLING.search(re.sub(r"(?<=[a-z])I[Dd]$", "_id", name).lower())
    return bool(telling) or (pairs == len(counts) and 2 * repeated >= len(cells))


def question_of_groups(suspect: str, where: object) -> str:
    return (
        f"do the images of {where} that share a '{suspect}' belong together? We must draw a split, "
        "and they could leak across it. Put "
        f"'reading: {{DATASET: {{group: {json.dumps(suspect)}}}}}' in "
        f"local.yaml; or, if they are independent, 'group: {NONE}'."
    )
