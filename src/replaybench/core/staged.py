"""Selectors that stage a segment's samples in a pool, and choose the memory when it ends."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.selector import Selector, reservoir_slots


class Staged(Selector):
    """Override `choose`. The buffer's first `kept` slots are the memory; the pool follows them."""

    staged = True

    def setup(self) -> None:
        self.kept = 0
        self.arrivals = 0
        self.earlier_arrivals = 0

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """`count` distinct rows of a larger batch. `buffer` holds it, unless it just arrived."""
        raise NotImplementedError

    def shrink(self, batch: Batch, count: int, buffer: Buffer) -> np.ndarray:
        """The same, for an earlier task whose share of the memory has fallen."""
        return self.choose(batch, count, buffer)

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        slots = reservoir_slots(self.arrivals, len(batch), self.settings.pool or 0, self.rng)
        self.arrivals += len(batch)
        return np.where(slots < 0, -1, self.kept + slots)

    def replayable(self, buffer: Buffer) -> int:
        return buffer.filled if self.settings.replay_pool else self.kept

    def shortlist(self, batch: Batch, trained: Batch) -> Batch:
        if self.settings.selection == "pooled" or len(trained) == len(batch):
            return batch
        return batch[self.choose(batch, len(trained), None)]

    def end_segment(self, buffer: Buffer, segment: int) -> None:
        held = buffer.at(np.argsort(buffer.ids[: buffer.filled], kind="stable"))
        s = self.settings
        groups, quota, by_task = [held], s.buffer, False
        if s.buffer_per_class:
            groups = [held[held.labels == label] for label in np.unique(held.labels)]
            quota = s.buffer_per_class
        elif s.selection == "per_task":
            groups = [held[buffer.segments[held.slots] == task] for task in range(segment + 1)]
            quota, by_task = s.buffer // (segment + 1), True
        slots = []
        for group in groups:
            pick = self.shrink if by_task and group is not groups[-1] else self.choose
            slots.append(
                group.slots[pick(group, quota, buffer)] if len(group) > quota else group.slots
            )
        buffer.keep(np.concatenate(slots))
        self.kept = buffer.filled
        self.earlier_arrivals, self.arrivals = self.earlier_arrivals + self.arrivals, 0
