"""What every selector is given, and what it may decide."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from replaybench.core.batches import Batch, Position
from replaybench.core.model_view import ModelView
from replaybench.settings import Settings

if TYPE_CHECKING:
    from replaybench.core.buffer import Buffer


class Selector:
    """Decides what the buffer keeps. Attributes are checkpointed; create them in `setup`."""

    model_view: ModelView
    staged = False
    """It chooses the memory from a pool when a segment ends."""
    weighs = False
    """It sets the buffer's `weights`, for methods to weigh replayed samples by."""

    def __init__(self, settings: Settings, classes: int, options: Any, rng: np.random.Generator):
        self.settings, self.classes, self.options, self.rng = settings, classes, options, rng
        self.setup()

    @property
    def learner(self) -> ModelView:
        """The name of `model_view` in the first release."""
        return self.model_view

    def setup(self) -> None:
        """Create the selector's own state."""

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """The slot for each arrival, or -1 to drop it. Free slots must fill in rising order."""
        raise NotImplementedError

    def end_segment(self, buffer: Buffer, segment: int) -> None:
        """The method has finished with this segment."""

    def replayable(self, buffer: Buffer) -> int:
        """How many of the first slots may be replayed."""
        return buffer.filled

    def draw(self, buffer: Buffer, count: int) -> np.ndarray:
        """Up to `count` distinct slots to replay, in random order."""
        return buffer.rng.choice(len(buffer), min(count, len(buffer)), replace=False)

    def filter(self, batch: Batch, count: int, position: Position, buffer: Buffer) -> Batch | None:
        """The `count` samples of a larger batch to train on; None leaves it to chance."""
        return None

    def shortlist(self, batch: Batch, trained: Batch) -> Batch:
        """What to offer the buffer of a batch, when only part of it was trained on."""
        return batch


def reservoir_slots(
    earlier: int, count: int, capacity: int, rng: np.random.Generator
) -> np.ndarray:
    """The slot, or -1, for each of `count` arrivals that follow `earlier` ones."""
    index = earlier + np.arange(count)
    slots = np.where(index < capacity, index, rng.integers(index + 1))
    return np.where(slots < capacity, slots, -1)
