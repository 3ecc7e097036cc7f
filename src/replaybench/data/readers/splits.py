"""Recognise the names of splits. The planner imports this, so it must not import NumPy."""

import re
from collections.abc import Collection
from pathlib import Path

from replaybench.errors import ReplaybenchError

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation")
SPLIT_NAMES = (*TRAIN_NAMES, *TEST_NAMES)


def choose_splits(names: Collection[str], where: Path) -> tuple[dict[str, str | None], list[str]]:
    """Choose a training and a test split from lower-case names.

    Returns the role of each chosen name, and a note of any others. With no test split, the role of
    the training split is None: a test split must be drawn from it.
    """
    train = next((name for name in TRAIN_NAMES if name in names), None)
    test = next((name for name in TEST_NAMES if name in names), None)
    if train is None:
        raise ReplaybenchError(
            f"{where} has the splits {', '.join(sorted(names)[:8])}. Name one of them train."
        )
    roles: dict[str, str | None] = {train: "train", test: "test"} if test else {train: None}
    unused = ", ".join(sorted(set(names) - roles.keys()))
    return roles, [f"Left out {unused} in {where}: only two splits are used"] if unused else []


def split_named(file: Path, root: Path) -> str:
    """Return the split in a file's name, or else in its nearest folder's; empty if none."""
    for step in reversed(file.relative_to(root).parts):
        for word in re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", step).lower()):
            if word in SPLIT_NAMES:
                return word
    return ""
