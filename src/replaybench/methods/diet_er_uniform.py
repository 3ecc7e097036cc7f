"""Uniform replay on a budget: every image comes from all that has been labelled so far."""

from replaybench.batches import Batch
from replaybench.methods.budget import Budgeted
from replaybench.plan.declare import DIET, ON_A_BUDGET, About

ABOUT = About(
    "ER uniform", defaults=DIET, fixed=ON_A_BUDGET, uses=("budget",), budgeted=True, passes=3
)


class UniformReplay(Budgeted):
    def learn(self, batch: Batch) -> None:
        self.follow_cosine()
        self.train((self.others.take(self.settings.batch_size, self.stored, self.rng), self.seen))
