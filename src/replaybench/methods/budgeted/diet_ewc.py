"""EWC on a budget. A task's last steps go to its Fisher pass: one pass, or a tenth of the steps."""

from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.core.fisher import Anchor
from replaybench.core.inputs import upload
from replaybench.declare import BaseOptions
from replaybench.methods.budgeted.diet_finetune import CurrentOnly
from replaybench.methods.budgeted.protocol import on_a_budget

ABOUT = on_a_budget("EWC", colour="#35978f")


class Options(BaseOptions):
    """EWC's hyperparameters."""

    weight: float = Field(default=5000.0, ge=0)
    """The weight of the penalty."""


class BudgetedEWC(CurrentOnly):
    """EWC whose Fisher estimate is paid for from the budget."""

    options: Options

    def setup(self) -> None:
        """Make the anchor, which holds the old weights and their Fisher information."""
        super().setup()
        self.anchor = Anchor(self.model)

    def learn(self, batch: Batch) -> None:
        """Train on current images or, in the task's last steps, estimate the Fisher on them."""
        size, steps = self.settings.batch_size, self.position.steps
        training = steps - min(-(-len(self.samples) // size), -(-steps // 10), steps - 1)
        if self.position.step < training:
            self.follow_cosine(end=training)
            return self.train((self.draw_current(size), self.seen))
        start = (self.position.step - training) * size
        for piece in self.chunks(
            self.samples[start : start + size], self.budget.micro_batch or size
        ):
            self.anchor.measure(piece, upload(self.seen, piece.x.device))

    def penalty(self) -> Tensor:
        """Return the weighted penalty on changes of the weights."""
        return self.options.weight * self.anchor.penalty()

    def end_segment(self) -> None:
        """Anchor the present weights with the new Fisher estimate."""
        self.anchor.settle()
