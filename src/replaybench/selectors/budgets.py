"""Share a budget among classes."""

from collections.abc import Iterator

import numpy as np


def class_budgets(counts: np.ndarray, total: int) -> np.ndarray:
    """Share `total` evenly among classes of these `counts`. The largest get any remainder.

    No class gets more than its count.
    """
    order, budgets = np.argsort(-counts, kind="stable"), np.zeros_like(counts)
    while left := min(total, counts.sum()) - budgets.sum():
        budgets[order[budgets[order] < counts[order]][:left]] += 1
    return budgets


def by_class(labels: np.ndarray, total: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each class's rows, in order, and its share of `total`."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    for index, budget in enumerate(class_budgets(counts, total).tolist()):
        yield np.flatnonzero(classes == index), budget


def class_fair(ranking: np.ndarray, labels: np.ndarray, total: int) -> np.ndarray:
    """Return `total` rows: for each class, its share of those that come first in `ranking`."""
    return np.concatenate(
        [ranking[rows[:budget]] for rows, budget in by_class(labels[ranking], total)]
    )
