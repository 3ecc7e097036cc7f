"""A growing linear head, by default on a frozen backbone: the simplest host for ARC.

With `freeze_backbone: false` it is the fine-tuning host of Chen et al. (arXiv 2405.14318).
"""

from typing import Literal

from pydantic import Field
from torch import Tensor

from replaybench.batches import Batch, Examples
from replaybench.methods.growing import Growing
from replaybench.methods.losses import cross_entropy
from replaybench.plan.declare import NO_BUFFER, BaseOptions
from replaybench.plan.protocols import host

ABOUT = host("Linear", fixed=NO_BUFFER)


class Options(BaseOptions):
    loss: Literal["task", "full"] = "task"
    """Over the current task's classes, or over all seen."""
    first_decay: float = Field(default=5e-4, ge=0)
    """The weight decay of task 1."""


class LinearHost(Growing):
    options: Options

    def setup(self) -> None:
        super().setup()
        self.options = self.settings.of("linear_host", Options)

    def step(self, batch: Batch) -> None:
        first = self.segment.index == 0
        for group in self.optimizer.param_groups:
            group["weight_decay"] = (
                self.options.first_decay if first else self.settings.weight_decay
            )
        super().step(batch)

    def learn(self, batch: Batch) -> Tensor | None:
        classes = self.segment.classes if self.options.loss == "task" else self.seen
        return self.update(self.head_loss, batch, classes)

    def head_loss(self, batch: Examples, classes: Tensor) -> Tensor:
        return cross_entropy(self.model(batch.x), batch.y, classes)
