"""ER-ACE on a budget: balanced replay, with current images competing within their task.

The DietCL paper's also changes the head; ours stays linear.
"""

from replaybench.core.batches import Batch
from replaybench.methods.budgeted.diet_er import BalancedReplay
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("ER-ACE", colour="#d55e00")


class MaskedReplay(BalancedReplay):
    """Balanced replay with an asymmetric cross-entropy."""

    def learn(self, batch: Batch) -> None:
        """Take one step, with the current images' softmax over their own task's classes."""
        self.follow_cosine()
        self.replay(self.segment.classes)
