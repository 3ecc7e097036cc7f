"""GDumb on a budget: each task starts again from the pretrained weights, on class-even draws."""

from replaybench.core.batches import Batch
from replaybench.methods.budgeted.budget import Budgeted
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("GDumb", colour="#8c510a")


class Restarting(Budgeted):
    """Retraining on the memory for each task."""

    def setup(self) -> None:
        """Keep a copy of the starting weights."""
        super().setup()
        self._start = self.frozen_copy()

    def begin_segment(self) -> None:
        """Restore the starting weights, and store the task's labelled images."""
        self.model.load_state_dict(self._start.state_dict())
        super().begin_segment()

    def learn(self, batch: Batch) -> None:
        """Take one step on a class-balanced batch of stored images."""
        self.follow_cosine()
        self.train((self.draw_evenly(self.settings.batch_size, self.stored.labels), self.seen))
