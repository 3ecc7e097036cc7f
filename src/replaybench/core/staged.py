"""The base class of selectors that choose their exemplars at the end of each task."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.selector import Selector, reservoir_slots


class Staged(Selector):
    """A selector that collects a pool of candidates during a task, and chooses when it ends.

    Override `choose`. The buffer's first `kept` slots hold the exemplars, and the pool follows
    them. The setting `pool` is its size.
    """

    staged = True

    def setup(self) -> None:
        """Start the counts of exemplars and candidates. An override must call this."""
        self.kept = 0  # exemplars
        self.arrivals = 0  # samples offered in this task
        self.earlier_arrivals = 0

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Override this to choose exemplars.

        Args:
            batch: The candidates, which are more than `count`: all of them, or those of one task
                (`selection: per_task`), or those of one class (`buffer_per_class`).
            count: How many to choose.
            buffer: The buffer that holds them, or None if they have only just arrived.

        Returns:
            Distinct row numbers of `batch`, `[count]`.
        """
        raise NotImplementedError

    def shrink(self, batch: Batch, count: int, buffer: Buffer) -> np.ndarray:
        """Choose among an earlier task's exemplars, whose quota has fallen.

        The arguments and the result are those of `choose`, which this calls by default.
        """
        return self.choose(batch, count, buffer)

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """Fill the pool by reservoir sampling."""
        slots = reservoir_slots(self.arrivals, len(batch), self.settings.pool or 0, self.rng)
        self.arrivals += len(batch)
        return np.where(slots < 0, -1, self.kept + slots)

    def replayable(self, buffer: Buffer) -> int:
        """Return the number of exemplars; with `replay_pool`, that of the candidates as well."""
        return buffer.filled if self.settings.replay_pool else self.kept

    def shortlist(self, batch: Batch, trained: Batch) -> Batch:
        """Choose as many candidates as were trained on; with `selection: pooled`, take all."""
        if self.settings.selection == "pooled" or len(trained) == len(batch):
            return batch
        return batch[self.choose(batch, len(trained), None)]

    def end_segment(self, buffer: Buffer, segment: int) -> None:
        """Choose the exemplars, and empty the pool."""
        held = buffer.at(np.argsort(buffer.ids[: buffer.filled], kind="stable"))
        s = self.settings
        groups, quota = [held], s.buffer
        shrinking = 0  # how many of the groups are earlier tasks
        if s.buffer_per_class:
            groups = [held[held.labels == label] for label in np.unique(held.labels)]
            quota = s.buffer_per_class
        elif s.selection == "per_task":
            groups = [held[buffer.segments[held.slots] == task] for task in range(segment + 1)]
            quota = s.buffer // (segment + 1)
            shrinking = segment
        slots = []
        for index, group in enumerate(groups):
            if len(group) <= quota:
                slots.append(group.slots)
            else:
                pick = self.shrink if index < shrinking else self.choose
                slots.append(group.slots[pick(group, quota, buffer)])
        buffer.keep(np.concatenate(slots))
        self.kept = buffer.filled
        self.earlier_arrivals += self.arrivals
        self.arrivals = 0
