"""A base for methods whose head gains rows with each task.

The model has all its rows from the start. Those of classes yet to come are put back after each
step, so they behave as if they had not been added yet.
"""

import copy

import numpy as np
import torch

from replaybench.core.batches import Batch
from replaybench.core.inputs import upload
from replaybench.core.method import Method


class Growing(Method):
    """A base class for methods that learn task by task, with a head that grows.

    Each task starts with a reset optimiser. The head's rows that are not `moving` are put back
    after each step, so weight decay and momentum leave them alone. Batches are not offered to the
    buffer.
    """

    def setup(self) -> None:
        """Copy the head to `resting`, from which the rows that do not move are put back."""
        self.resting = copy.deepcopy(self.model.head).requires_grad_(False)

    def begin_segment(self) -> None:
        """Mark the task's classes as seen, and reset the optimiser. An override must call this."""
        self.seen |= self.segment.classes
        self.resting = copy.deepcopy(self.model.head).requires_grad_(False)
        self.reset_optimizer()

    @property
    def samples(self) -> Batch:
        """The task's labelled samples. With one epoch, this needs `About(sees_segment=True)`."""
        return self.segment.samples

    @property
    def earlier(self) -> np.ndarray:
        """A mask `[classes]` of the classes that only earlier tasks had."""
        return self.seen & ~self.segment.classes

    def moving(self) -> np.ndarray:
        """Return a mask `[classes]` of the head's rows to train; by default, those seen."""
        return self.seen

    def step(self, batch: Batch) -> None:
        """Call `learn` on the incoming batch, and put back the rows that are not `moving`."""
        self.learn(batch)
        moving = upload(self.moving(), self.model.head.weight.device)
        pairs = zip(self.model.head.parameters(), self.resting.parameters(), strict=True)
        with torch.no_grad():
            for now, before in pairs:
                rows = moving[:, None] if now.ndim > 1 else moving
                now.copy_(torch.where(rows, now, before))

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the number of forward passes really made, whatever `About.passes` says."""
        return self.model.meter.passes
