"""iCaRL's selection (Rebuffi et al., arXiv 1611.07725), without its loss or its classifier.

Classes take turns, and one that has run out is skipped; the OCS code repeats an item instead.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from replaybench.batches import Batch
from replaybench.memory.buffer import Buffer
from replaybench.memory.coverage import unit_rows
from replaybench.memory.staged import Staged
from replaybench.plan.declare import About

ABOUT = About("herding", staged=True, pool=2)
TIE = 1e-10  # the earlier row wins, or rounding would choose between the two rows of a pair


def herd(left: np.ndarray, right: np.ndarray | None = None) -> Iterator[int]:
    """Rows, each bringing the mean of those so far nearest to the mean of all.

    A row's vector is the outer product of left [n, a] and right [n, b], which is never formed.
    """
    right = np.ones((len(left), 1)) if right is None else right
    with_mean = ((left @ (left.T @ right)) * right).sum(1) / len(left)
    cost = np.square(left).sum(1) * np.square(right).sum(1)  # |v|^2 + 2 v.(sum of those chosen)
    for step in range(1, len(left) + 1):
        gaps = cost - 2 * step * with_mean
        yield (pick := int(np.argmax(gaps <= gaps.min() + TIE)))
        cost += 2 * (left @ left[pick]) * (right @ right[pick])
        cost[pick] = np.inf


class Herding(Staged):
    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        features = unit_rows(self.learner.embed(batch))
        classes = (np.flatnonzero(batch.labels == label) for label in np.unique(batch.labels))
        turns, chosen = deque((rows, herd(features[rows])) for rows in classes), list[int]()
        while len(chosen) < count:
            rows, picks = turns.popleft()
            if (pick := next(picks, None)) is not None:
                chosen.append(rows[pick])
                turns.append((rows, picks))
        return np.array(chosen, np.int64)
