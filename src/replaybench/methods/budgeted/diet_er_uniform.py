"""Uniform replay on a budget: every image comes from all that has been labelled so far."""

from replaybench.core.batches import Batch
from replaybench.methods.budgeted.budget import Budgeted
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("ER uniform", colour="#92c5de")


class UniformReplay(Budgeted):
    """Training on all stored images alike, whatever their task."""

    def learn(self, batch: Batch) -> None:
        """Take one step on a batch of stored images."""
        self.follow_cosine()
        self.train((self.others.take(self.settings.batch_size, self.stored, self.rng), self.seen))
