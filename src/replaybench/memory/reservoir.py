"""Reservoir sampling (Vitter, 1985): every arrival so far is equally likely to be held.

The ER-ACE authors' code uses the count before the batch for all of its draws; this is the exact
rule, in which each arrival has its own count.
"""

import numpy as np

from replaybench.memory.buffer import Selector
from replaybench.plan.declare import About

ABOUT = About("reservoir")


class Reservoir(Selector):
    arrivals = 0

    def place(self, labels: np.ndarray) -> np.ndarray:
        index = self.arrivals + np.arange(len(labels))
        self.arrivals += len(labels)
        slots = np.where(index < self.capacity, index, self.rng.integers(index + 1))
        return np.where(slots < self.capacity, slots, -1)
