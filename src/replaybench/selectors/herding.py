"""iCaRL's selection (Rebuffi et al., arXiv 1611.07725), without its loss or its classifier.

Classes take turns, and one that has run out is skipped; the OCS code repeats an item instead.
"""

from collections import deque

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.herding import herd, unit_rows
from replaybench.core.staged import Staged
from replaybench.declare import About

ABOUT = About("herding", staged=True, pool=2)


class Herding(Staged):
    """Selection of samples whose mean feature is near their class's."""

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return `count` rows, taken from the classes' herding orders in turn."""
        features = unit_rows(self.model_view.embed(batch))
        classes = (np.flatnonzero(batch.labels == label) for label in np.unique(batch.labels))
        turns, chosen = deque((rows, herd(features[rows])) for rows in classes), list[int]()
        while len(chosen) < count:
            rows, picks = turns.popleft()
            if (pick := next(picks, None)) is not None:
                chosen.append(rows[pick])
                turns.append((rows, picks))
        return np.array(chosen, np.int64)
