"""ER-ACE on a budget: balanced replay, with current images competing within their task.

The DietCL paper's also changes the head; ours stays linear.
"""

from replaybench.batches import Batch
from replaybench.methods.diet_er import BalancedReplay
from replaybench.plan.declare import DIET, ON_A_BUDGET, About

ABOUT = About("ER-ACE", defaults=DIET, fixed=ON_A_BUDGET, uses=("budget",), budgeted=True, passes=3)


class MaskedReplay(BalancedReplay):
    def learn(self, batch: Batch) -> None:
        self.follow_cosine()
        self.replay(self.segment.classes)
