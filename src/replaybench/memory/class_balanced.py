"""CARES's pool and class budgets, filled at random: what is left of it without coverage."""

import numpy as np

from replaybench.batches import Batch
from replaybench.memory.budgets import class_fair
from replaybench.memory.buffer import Buffer
from replaybench.memory.staged import Staged
from replaybench.plan.declare import POOLED, About

ABOUT = About("class-balanced random", fixed=POOLED, staged=True, pool=2)


class ClassBalanced(Staged):
    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        return class_fair(self.rng.permutation(len(batch)), batch.labels, count)
