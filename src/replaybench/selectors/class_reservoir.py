"""A reservoir for each class: its samples so far are equally likely to fill its equal share."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.selector import Selector, reservoir_slots
from replaybench.declare import PER_CLASS, About

ABOUT = About("reservoir for each class", provides=(PER_CLASS,))


class ClassReservoir(Selector):
    """Reservoir sampling within each class."""

    def setup(self) -> None:
        """Start each class's count of arrivals."""
        self.arrivals = np.zeros(self.classes, np.int64)

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """Return each sample's buffer index within its class's reservoir, or -1 to drop it."""
        share, slots = self.settings.buffer // self.classes, np.full(len(batch), -1)
        labels = buffer.labels[: buffer.filled]
        for row, label in enumerate(batch.labels):
            own = np.flatnonzero(labels == label)
            if len(own) < share:
                slots[row], labels = len(labels), np.append(labels, label)
            elif (place := reservoir_slots(self.arrivals[label], 1, share, self.rng)[0]) >= 0:
                slots[row] = own[place]
            self.arrivals[label] += 1
        return slots
