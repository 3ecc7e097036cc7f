"""Fine-tuning on a budget: the current task's labels only."""

from replaybench.core.batches import NOTHING, Batch
from replaybench.methods.budgeted.budget import Budgeted
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("Fine-tuning", colour="#b8b03a")


class CurrentOnly(Budgeted):
    """Training on the current task's labelled images, with no memory."""

    def begin_segment(self) -> None:
        """Begin the task, and discard what the base class has stored."""
        super().begin_segment()
        self.stored, self.stored_tasks = NOTHING, self.stored_tasks[:0]

    def learn(self, batch: Batch) -> None:
        """Take one step on current images, with the softmax over all classes seen."""
        self.follow_cosine()
        self.train((self.draw_current(self.settings.batch_size), self.seen))
