"""Reservoir sampling (Vitter, 1985): every arrival so far is equally likely to be held.

The ER-ACE authors' code uses the count before the batch for all of its draws; this is the exact
rule, in which each arrival has its own count.
"""

import numpy as np

from replaybench.batches import Batch
from replaybench.memory.buffer import Buffer
from replaybench.memory.selector import Selector
from replaybench.plan.declare import About

ABOUT = About("reservoir")


def reservoir_slots(
    earlier: int, count: int, capacity: int, rng: np.random.Generator
) -> np.ndarray:
    """The slot, or -1, for each of `count` arrivals that follow `earlier` ones."""
    index = earlier + np.arange(count)
    slots = np.where(index < capacity, index, rng.integers(index + 1))
    return np.where(slots < capacity, slots, -1)


class Reservoir(Selector):
    def setup(self) -> None:
        self.arrivals = 0

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        slots = reservoir_slots(self.arrivals, len(batch), len(buffer.ids), self.rng)
        self.arrivals += len(batch)
        return slots
