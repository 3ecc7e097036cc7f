"""A growing linear head, by default on a frozen backbone: the simplest host for ARC.

With `freeze_backbone: false` it is the fine-tuning host of Chen et al. (arXiv 2405.14318).
"""

from typing import Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.growing import Growing
from replaybench.core.losses import cross_entropy
from replaybench.declare import NO_BUFFER, BaseOptions, Settings
from replaybench.methods.pretrained.protocol import host


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if a task's softmax would have a single class."""
    if s.options["linear_host.loss"] == "task" and s.smallest_task(classes) < 2:
        return f"{s.method} cannot learn a task of one class. Set 'linear_host.loss: full'."
    return None


ABOUT = host("Linear", fixed=NO_BUFFER, refuse=refuse, colour="#4477aa")


class Options(BaseOptions):
    """The linear host's options."""

    loss: Literal["task", "full"] = "task"
    """Take the softmax over the current task's classes, or over all seen."""
    first_decay: float = Field(default=5e-4, ge=0)
    """The weight decay of task 1."""


class LinearHost(Growing):
    """Cross-entropy training of a head that grows with each task."""

    options: Options

    def step(self, batch: Batch) -> None:
        """Set the task's weight decay, and take the step."""
        first = self.segment.index == 0
        for group in self.optimizer.param_groups:
            group["weight_decay"] = (
                self.options.first_decay if first else self.settings.weight_decay
            )
        super().step(batch)

    def moving(self) -> np.ndarray:
        """Train the head rows of the classes in the softmax."""
        return self.segment.classes if self.options.loss == "task" else self.seen

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the incoming batch."""
        return self.update(self.head_loss, batch, self.moving())

    def head_loss(self, batch: Examples, classes: Tensor) -> Tensor:
        """Return the cross-entropy over `classes`, a mask [K]."""
        return cross_entropy(self.model(batch.x), batch.y, classes)
