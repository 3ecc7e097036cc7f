"""GDumb on a budget: each task starts again from the pretrained weights, on class-even draws."""

from replaybench.core.batches import Batch
from replaybench.methods.budgeted.budget import Budgeted
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("GDumb", colour="#8c510a")


class Restarting(Budgeted):
    def setup(self) -> None:
        super().setup()
        self._start = self.frozen_copy()

    def begin_segment(self) -> None:
        self.model.load_state_dict(self._start.state_dict())
        super().begin_segment()

    def learn(self, batch: Batch) -> None:
        self.follow_cosine()
        self.train((self.draw_evenly(self.settings.batch_size, self.stored.labels), self.seen))
