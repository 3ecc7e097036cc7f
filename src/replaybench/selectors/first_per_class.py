"""Keep the first buffer // classes samples of each class, as GDumb does."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.selector import Selector
from replaybench.declare import PER_CLASS, About

ABOUT = About("first of each class", provides=(PER_CLASS,))


class FirstPerClass(Selector):
    """A buffer that fills each class's share, and never replaces a sample."""

    def setup(self) -> None:
        """Start each class's count of stored samples."""
        self.held = np.zeros(self.classes, np.int64)

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """Return the next free buffer index for each sample, or -1 if its class is full."""
        slots = np.full(len(batch), -1)
        for row, label in enumerate(batch.labels):
            if self.held[label] < self.settings.buffer // self.classes:
                slots[row] = self.held.sum()
                self.held[label] += 1
        return slots
