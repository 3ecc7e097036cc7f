"""EWC on a budget. A task's last steps go to its Fisher pass: one pass, or a tenth of the steps."""

from collections.abc import Iterator

from pydantic import Field
from torch import Tensor

from replaybench.batches import Batch
from replaybench.engine.images import upload
from replaybench.methods.diet_finetune import CurrentOnly
from replaybench.methods.fisher import Anchor
from replaybench.plan.declare import BaseOptions
from replaybench.plan.protocols import on_a_budget

ABOUT = on_a_budget("EWC")


class Options(BaseOptions):
    weight: float = Field(default=5000.0, ge=0)


class BudgetedEWC(CurrentOnly):
    options: Options
    models_kept = 3

    def setup(self) -> None:
        super().setup()
        self.anchor = Anchor(self.model)

    def learn(self, batch: Batch) -> None:
        size, steps = self.settings.batch_size, self.turn.steps
        training = steps - min(-(-len(self.samples) // size), -(-steps // 10), steps - 1)
        if self.turn.step < training:
            self.follow_cosine(end=training)
            return self.train((self.draw_current(size), self.seen))
        start = (self.turn.step - training) * size
        for piece in self.chunks(
            self.samples[start : start + size], self.budget.micro_batch or size
        ):
            self.anchor.measure(piece, upload(self.seen, piece.x.device))

    def penalty(self) -> Tensor:
        return self.options.weight * self.anchor.penalty()

    def end_segment(self) -> Iterator[None]:
        self.anchor.settle()
        yield from ()
