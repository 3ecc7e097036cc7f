"""The replay buffer. It keeps sample ids: pixels stay in the store, unaugmented."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.core.selector import Selector
from replaybench.errors import ReplaybenchError


class Buffer:
    """Its length, `contents` and `draw` cover what may be replayed, which a pool may not be."""

    def __init__(
        self,
        slots: int,
        selector: Selector,
        rng: np.random.Generator,
        clock: Callable[[], float] = time.perf_counter,
        uncounted: Callable[[], Any] = contextlib.nullcontext,
    ):
        self.selector = selector
        self.rng = rng
        self.filled = 0
        self.ids, self.labels, self.segments = np.zeros((3, slots), np.int64)
        self.weights = np.ones(slots)
        self.logits: Tensor | None = None
        self.selection_seconds = 0.0
        self._clock, self._uncounted = clock, uncounted

    def __len__(self) -> int:
        return self.selector.replayable(self)

    def keep_logits(self, classes: int, device: torch.device) -> None:
        self.logits = torch.zeros(len(self.ids), classes, device=device)

    @contextlib.contextmanager
    def selecting(self) -> Iterator[Selector]:
        """Count this time as selection, not training."""
        start = self._clock()
        with self._uncounted():
            yield self.selector
        self.selection_seconds += self._clock() - start

    def offer(self, batch: Batch, segment: int, logits: Tensor | None = None) -> None:
        """Let the selector place these samples, other than any that the buffer holds already."""
        rows = np.sort(np.unique(batch.ids, return_index=True)[1])
        rows = rows[self._slots_of(batch)[rows] < 0]
        if len(rows) < len(batch):
            batch, logits = batch[rows], None if logits is None else logits[rows]
        if not len(batch):
            return
        with self.selecting() as selector:
            slots = selector.place(batch, self)
        for row in np.flatnonzero(slots >= 0):  # in order: a later arrival may take the same slot
            slot = int(slots[row])
            self.ids[slot], self.labels[slot] = batch.ids[row], batch.labels[row]
            self.segments[slot], self.weights[slot] = segment, 1
            self.filled = max(self.filled, slot + 1)
            if self.logits is not None and logits is not None:
                self.logits[slot] = logits[row]

    def renew_logits(self, batch: Batch, logits: Tensor, epoch: int) -> None:
        """Replace held samples' logits by chance, so that each epoch so far is equally likely to be
        their source. DER samples its logits along the whole of training in this way."""
        if self.logits is not None:
            slots = self._slots_of(batch)
            for row in np.flatnonzero(slots >= 0):
                if self.rng.integers(epoch + 1) == 0:
                    self.logits[int(slots[row])] = logits[row]

    def _slots_of(self, batch: Batch) -> np.ndarray:
        """The slot that holds each sample, or -1."""
        slots = np.full(len(batch), -1)
        for slot in np.flatnonzero(np.isin(self.ids[: self.filled], batch.ids)):
            slots[batch.ids == self.ids[slot]] = slot
        return slots

    def keep(self, slots: np.ndarray) -> None:
        """Drop all other items, and move these to the front."""
        if len(np.unique(slots)) < len(slots):
            raise ReplaybenchError(
                f"{type(self.selector).__name__} chose a sample twice. Return distinct rows."
            )
        self.filled = len(slots)
        for column in self.ids, self.labels, self.segments, self.weights:
            column[: self.filled] = column[slots]
        if self.logits is not None:
            self.logits[: self.filled] = self.logits[slots]

    def draw(self, count: int, before: int | None = None) -> Batch:
        """Up to `count` distinct items in random order; from segments `before` this, if given."""
        if before is None:
            return self.at(self.selector.draw(self, count))
        eligible = self._before(before)
        return self.at(self.rng.choice(eligible, min(count, len(eligible)), replace=False))

    def draw_from(self, segment: int, count: int) -> Batch:
        """Likewise, from one segment alone."""
        eligible = np.flatnonzero(self.segments[: len(self)] == segment)
        return self.at(self.rng.choice(eligible, min(count, len(eligible)), replace=False))

    def contents(self, before: int | None = None) -> Batch:
        return self.at(np.arange(len(self)) if before is None else self._before(before))

    def at(self, slots: np.ndarray) -> Batch:
        return Batch(self.ids[slots], self.labels[slots], slots)

    def _before(self, segment: int) -> np.ndarray:
        return np.flatnonzero(self.segments[: len(self)] < segment)
