"""The replay buffer. It keeps sample ids: pixels stay in the store, unaugmented."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.batches import Batch


class Selector:
    """Decides what the buffer keeps."""

    def __init__(self, capacity: int, classes: int, options: Any, rng: np.random.Generator):
        self.capacity, self.classes, self.options, self.rng = capacity, classes, options, rng

    def place(self, labels: np.ndarray) -> np.ndarray:
        """The slot for each arrival, or -1 to drop it. Free slots must fill in rising order."""
        raise NotImplementedError


class Buffer:
    def __init__(self, capacity: int, selector: Selector, rng: np.random.Generator):
        self.selector = selector
        self.rng = rng
        self.size = 0
        self.ids, self.labels, self.segments = np.zeros((3, capacity), np.int64)
        self.logits: Tensor | None = None

    def __len__(self) -> int:
        return self.size

    def keep_logits(self, classes: int, device: torch.device) -> None:
        self.logits = torch.zeros(len(self.ids), classes, device=device)

    def offer(self, batch: Batch, segment: int, logits: Tensor | None = None) -> None:
        slots = self.selector.place(batch.labels)
        for row in np.flatnonzero(slots >= 0):  # in order: a later arrival may take the same slot
            slot = int(slots[row])
            self.ids[slot], self.labels[slot] = batch.ids[row], batch.labels[row]
            self.segments[slot] = segment
            self.size = max(self.size, slot + 1)
            if self.logits is not None and logits is not None:
                self.logits[slot] = logits[row]

    def draw(self, count: int, before: int | None = None) -> Batch:
        """Up to `count` distinct items in random order; from segments `before` this, if given."""
        eligible = self.size if before is None else self._before(before)
        available = eligible if isinstance(eligible, int) else len(eligible)
        return self._at(self.rng.choice(eligible, min(count, available), replace=False))

    def contents(self, before: int | None = None) -> Batch:
        return self._at(np.arange(self.size) if before is None else self._before(before))

    def _before(self, segment: int) -> np.ndarray:
        return np.flatnonzero(self.segments[: self.size] < segment)

    def _at(self, slots: np.ndarray) -> Batch:
        return Batch(self.ids[slots], self.labels[slots], slots)
