"""Choose at random, ignoring classes."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.staged import Staged
from replaybench.declare import About

ABOUT = About("uniform", staged=True, pool=2)


class Uniform(Staged):
    """Random selection from the pool when a segment ends."""

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return `count` distinct rows at random."""
        return self.rng.choice(len(batch), count, replace=False)
