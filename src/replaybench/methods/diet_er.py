"""Balanced replay on a budget, the DietCL paper's "Replay": half current, half earlier tasks."""

import numpy as np

from replaybench.batches import Batch
from replaybench.methods.budget import Budgeted
from replaybench.plan.protocols import on_a_budget

ABOUT = on_a_budget("ER balanced")


class BalancedReplay(Budgeted):
    def learn(self, batch: Batch) -> None:
        self.follow_cosine()
        self.replay(self.seen)

    def replay(self, classes: np.ndarray) -> None:
        """The current images compete among `classes`."""
        size = self.settings.batch_size
        earlier = size // 2 if self.segment.index else 0
        self.train(
            (self.draw_current(size - earlier), classes), (self.draw_earlier(earlier), self.seen)
        )
