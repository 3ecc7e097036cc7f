"""Reservoir sampling (Vitter, 1985): every arrival so far is equally likely to be held.

The ER-ACE authors' code uses the count before the batch for all of its draws; this is the exact
rule, in which each arrival has its own count.
"""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.selector import Selector, reservoir_slots
from replaybench.declare import About

ABOUT = About("reservoir")


class Reservoir(Selector):
    """A uniform random sample of the stream so far."""

    def setup(self) -> None:
        """Start the count of arrivals."""
        self.arrivals = 0

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """Return each sample's buffer index, or -1 to drop it."""
        slots = reservoir_slots(self.arrivals, len(batch), len(buffer.ids), self.rng)
        self.arrivals += len(batch)
        return slots
