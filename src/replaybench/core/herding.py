"""Herding: order samples so that the mean of the first few is near the mean of all."""

from collections.abc import Iterator

import numpy as np

TIE = 1e-10  # the earlier row wins, or rounding would choose between the two rows of a pair


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Return vectors `[n, d]` in float64, each scaled to length 1."""
    vectors = vectors.astype(np.float64)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


def herd(left: np.ndarray, right: np.ndarray | None = None) -> Iterator[int]:
    """Yield row numbers, each of which brings the mean of those so far nearest to that of all.

    A row's vector is that of `left` `[n, a]`; or, if `right` `[n, b]` is given, the outer product
    of the two, which is never formed.
    """
    right = np.ones((len(left), 1)) if right is None else right
    with_mean = ((left @ (left.T @ right)) * right).sum(1) / len(left)
    cost = np.square(left).sum(1) * np.square(right).sum(1)  # |v|^2 + 2 v.(sum of those chosen)
    for step in range(1, len(left) + 1):
        gaps = cost - 2 * step * with_mean
        pick = int(np.argmax(gaps <= gaps.min() + TIE))
        yield pick
        cost += 2 * (left @ left[pick]) * (right @ right[pick])
        cost[pick] = np.inf
