"""Balanced replay on a budget, the DietCL paper's "Replay": half current, half earlier tasks."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.methods.budgeted.budget import Budgeted
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("ER balanced", colour="#0072b2")


class BalancedReplay(Budgeted):
    """Replay with half of each batch from earlier tasks."""

    def learn(self, batch: Batch) -> None:
        """Take one step, with the softmax over all classes seen."""
        self.follow_cosine()
        self.replay(self.seen)

    def replay(self, classes: np.ndarray) -> None:
        """Train on current images, with the softmax over `classes`, and on earlier ones."""
        size = self.settings.batch_size
        earlier = size // 2 if self.segment.index else 0
        self.train(
            (self.draw_current(size - earlier), classes), (self.draw_earlier(earlier), self.seen)
        )
