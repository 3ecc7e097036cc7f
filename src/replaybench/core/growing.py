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
    """Each task has a new optimiser. Rows that are not `moving` feel no decay or momentum."""

    def setup(self) -> None:
        self.resting = copy.deepcopy(self.model.head).requires_grad_(False)

    def begin_segment(self) -> None:
        self.seen |= self.segment.classes
        self.resting = copy.deepcopy(self.model.head).requires_grad_(False)
        self.reset_optimizer()

    @property
    def samples(self) -> Batch:
        """The task's labelled images. The method's `About` must ask to see them."""
        return self.segment.samples

    @property
    def earlier(self) -> np.ndarray:
        """A mask of the classes of earlier tasks only."""
        return self.seen & ~self.segment.classes

    def moving(self) -> np.ndarray:
        return self.seen

    def step(self, batch: Batch) -> None:
        self.learn(batch)
        moving = upload(self.moving(), self.model.head.weight.device)
        pairs = zip(self.model.head.parameters(), self.resting.parameters(), strict=True)
        with torch.no_grad():
            for now, before in pairs:
                now.copy_(torch.where(moving[:, None] if now.ndim > 1 else moving, now, before))

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """The passes really made."""
        return self.model.meter.passes
