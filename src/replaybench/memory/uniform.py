"""Choose at random, ignoring classes."""

import numpy as np

from replaybench.batches import Batch
from replaybench.memory.buffer import Buffer
from replaybench.memory.staged import Staged
from replaybench.plan.declare import About

ABOUT = About("uniform", staged=True, pool=2)


class Uniform(Staged):
    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        return self.rng.choice(len(batch), count, replace=False)
