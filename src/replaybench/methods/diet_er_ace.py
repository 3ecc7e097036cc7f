"""ER-ACE on a budget: balanced replay, with current images competing within their task.

The DietCL paper's also changes the head; ours stays linear.
"""

from replaybench.batches import Batch
from replaybench.methods.diet_er import BalancedReplay
from replaybench.plan.protocols import on_a_budget

ABOUT = on_a_budget("ER-ACE")


class MaskedReplay(BalancedReplay):
    def learn(self, batch: Batch) -> None:
        self.follow_cosine()
        self.replay(self.segment.classes)
