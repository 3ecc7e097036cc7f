"""CARES's pool and class budgets, filled at random: what is left of it without coverage."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.staged import Staged
from replaybench.declare import About
from replaybench.plugins.declarations import POOLED
from replaybench.selectors.budgets import class_fair

ABOUT = About("class-balanced random", fixed=POOLED, staged=True, pool=2)


class ClassBalanced(Staged):
    """Random selection with an equal share for each class."""

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return random rows, as many of each class as its budget allows."""
        return class_fair(self.rng.permutation(len(batch)), batch.labels, count)
