"""Balanced replay on a budget, the DietCL paper's "Replay": half current, half earlier tasks."""

import numpy as np

from replaybench.batches import Batch
from replaybench.methods.budget import Budgeted
from replaybench.plan.declare import DIET, ON_A_BUDGET, About

ABOUT = About(
    "ER balanced", defaults=DIET, fixed=ON_A_BUDGET, uses=("budget",), budgeted=True, passes=3
)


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
