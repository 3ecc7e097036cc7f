"""CARES's choice among feature vectors: density-weighted facility location, class by class.

We know CARES (arXiv 2610.32799) from a summary only. The neighbourhood size, density score and
objective are those of its parent method, SubZeroCore (arXiv 2509.21748); docs/selection.md says
what is reconstructed. This file needs only NumPy.
"""

import heapq
from fractions import Fraction

import numpy as np

from replaybench.core.herding import unit_rows
from replaybench.selectors.budgets import by_class

ROWS = 512  # of a class's similarity matrix, handled at a time


def neighbourhood_size(n: int, m: int, gamma: float) -> int:
    """Return the least k for which m random points of n likely include one of k neighbours.

    "Likely" is with a probability of at least `gamma`.
    """
    target, missed, k = 1 - Fraction(str(gamma)), Fraction(1), 0
    while missed > target and k < n - m - 1:
        k += 1
        missed *= Fraction(n - m - k, n - k)
    return max(k, 1)


def radii(similarity: np.ndarray, k: int, distance: str) -> np.ndarray:
    """Return the distance from each point to its k-th nearest other, given cosines [n, n]."""
    nearest = []
    for start in range(0, len(similarity), ROWS):
        block = similarity[start : start + ROWS].copy()
        np.fill_diagonal(block[:, start:], -np.inf)
        block.partition(-k, axis=1)
        nearest.append(block[:, -k].copy())
    gap = np.maximum(1 - np.concatenate(nearest), 0)
    return gap if distance == "cosine" else np.sqrt(2 * gap)


def density_scores(r: np.ndarray) -> np.ndarray:
    """Return weights [n] that peak at the mean radius: crowded and isolated points lose."""
    spread = r.std()
    return np.exp(-0.5 * ((r - r.mean()) / spread) ** 2) if spread > 1e-6 else np.ones_like(r)


def lazy_greedy(value: np.ndarray, count: int) -> list[int]:
    """Greedily choose `count` rows j to maximise the sum over i of the largest value[j, i].

    Ties go to the first row.
    """
    covered = np.zeros(len(value))

    def entry(j: int, stamp: int) -> tuple[float, int, int]:
        return -round(float(np.maximum(value[j] - covered, 0).sum()), 9), j, stamp

    heap, chosen = sorted(entry(j, 0) for j in range(len(value))), list[int]()
    while len(chosen) < count:
        _, j, stamp = heapq.heappop(heap)
        if stamp == len(chosen):  # gains only fall, so no stale entry can beat this one
            chosen.append(j)
            np.maximum(covered, value[j], out=covered)
        else:
            heapq.heappush(heap, entry(j, len(chosen)))
    return chosen


def select(
    features: np.ndarray,
    labels: np.ndarray,
    budget: int,
    gamma: float,
    density: bool = True,
    distance: str = "euclidean",
) -> np.ndarray:
    """Return `budget` rows of features [n, d]: class after class, each in the order chosen."""
    chosen = []
    for rows, count in by_class(labels, budget):
        if 0 < count < len(rows):
            z = unit_rows(features[rows])
            value = z @ z.T
            k = neighbourhood_size(len(rows), count, gamma)
            scores = density_scores(radii(value, k, distance))[:, None] if density else 1
            np.clip(value, 0, 1, out=value)
            value *= scores
            rows = rows[lazy_greedy(value, count)]
        chosen.append(rows[:count])
    return np.concatenate(chosen)
