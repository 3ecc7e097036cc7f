"""The base class of selectors, which decide what the replay buffer keeps."""

from typing import Any

import numpy as np

from replaybench.core.batches import Batch, Position
from replaybench.core.buffer import Buffer
from replaybench.core.model_view import ModelView
from replaybench.settings import Settings


class Selector:
    """The base class of a selector, which decides what the replay buffer keeps.

    Override `place` to decide as samples arrive, or derive from `Staged` to decide at the end of
    each task. Create state in `setup`. All attributes are saved in checkpoints.
    """

    model_view: ModelView
    """Read-only access to the model, from the first step on. `embed(batch)` gives features."""
    staged = False
    """Whether it collects candidates, and chooses among them when a task ends."""
    weighs = False
    """Whether it sets the buffer's `weights`, by which a method can weigh replayed samples."""

    def __init__(self, settings: Settings, classes: int, options: Any, rng: np.random.Generator):
        self.settings = settings
        """The run's settings."""
        self.classes = classes
        """The number of classes in the whole run."""
        self.options = options
        """The selector's own options: an instance of its file's `Options`."""
        self.rng = rng
        """A seeded NumPy generator for the selector's random choices."""
        self.setup()

    @property
    def learner(self) -> ModelView:
        """Another name for `model_view`."""
        return self.model_view

    def setup(self) -> None:
        """Override this to create the selector's state."""

    def place(self, batch: Batch, buffer: Buffer) -> np.ndarray:
        """Override this to decide where new samples go. Each is offered only once.

        Args:
            batch: The `n` new samples.
            buffer: The buffer, whose first `buffer.filled` slots are taken.

        Returns:
            A buffer index for each sample, `[n]`, or -1 to drop it. A sample replaces whatever is
                in its slot. Free slots must be filled in rising order.
        """
        raise NotImplementedError

    def end_segment(self, buffer: Buffer, segment: int) -> None:
        """Override this to act after the method has finished a task, as with `buffer.keep`.

        Args:
            buffer: The buffer.
            segment: The task's index.
        """

    def replayable(self, buffer: Buffer) -> int:
        """Return how many of the buffer's first samples may be replayed; by default, all.

        Args:
            buffer: The buffer, whose length this becomes.
        """
        return buffer.filled

    def draw(self, buffer: Buffer, count: int) -> np.ndarray:
        """Choose samples to replay; by default, uniformly.

        Args:
            buffer: The buffer. Use its `rng`.
            count: How many are wanted.

        Returns:
            Up to `count` distinct buffer indices, in random order.
        """
        return buffer.rng.choice(len(buffer), min(count, len(buffer)), replace=False)

    def filter(self, batch: Batch, count: int, position: Position, buffer: Buffer) -> Batch | None:
        """Choose which incoming samples to train on, for a method that uses only some.

        Args:
            batch: The incoming samples, which are more than `count`.
            count: How many to choose.
            position: The present step within its task.
            buffer: The buffer.

        Returns:
            The chosen samples, or None for a random choice.
        """
        return None

    def shortlist(self, batch: Batch, trained: Batch) -> Batch:
        """Return the samples to offer the buffer, when a method trains on only some of a batch.

        Args:
            batch: All the incoming samples, which is the default answer.
            trained: Those that the method trained on.
        """
        return batch


def reservoir_slots(
    earlier: int, count: int, capacity: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the buffer index, or -1, of `count` samples that follow `earlier` ones."""
    index = earlier + np.arange(count)
    slots = np.where(index < capacity, index, rng.integers(index + 1))
    return np.where(slots < capacity, slots, -1)
