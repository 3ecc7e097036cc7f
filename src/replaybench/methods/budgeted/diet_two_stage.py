"""Reconstruction for four fifths of the budget, then balanced replay at five times the rate.

On the scenario `mixed`, with the budget of all tasks, it is the DietCL paper's joint bound.
"""

from replaybench.core.batches import Batch
from replaybench.methods.budgeted.diet_er import BalancedReplay
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("Two-stage", fixed={"decoder": True}, colour="#7fbc41")


class TwoStage(BalancedReplay):
    """Self-supervised training, and then supervised fine-tuning, in each task."""

    def learn(self, batch: Batch) -> None:
        """Take a step of reconstruction or, in the task's last fifth, of balanced replay."""
        first = 4 * self.position.steps // 5 if len(self.segment.unlabelled) else 0
        if self.position.step < first:
            self.follow_cosine(end=first)
            return self.train(unlabelled=self.draw_unlabelled(self.settings.batch_size))
        self.follow_cosine(first=first, peak=5)
        self.replay(self.seen)
