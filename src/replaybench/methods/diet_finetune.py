"""Fine-tuning on a budget: the current task's labels only."""

from replaybench.batches import NOTHING, Batch
from replaybench.methods.budget import Budgeted
from replaybench.plan.declare import DIET, ON_A_BUDGET, About

ABOUT = About(
    "Fine-tuning", defaults=DIET, fixed=ON_A_BUDGET, uses=("budget",), budgeted=True, passes=3
)


class CurrentOnly(Budgeted):
    def learn(self, batch: Batch) -> None:
        self.follow_cosine()
        self.train((self.draw_current(self.settings.batch_size), self.seen))

    def memory(self) -> Batch:
        return NOTHING
