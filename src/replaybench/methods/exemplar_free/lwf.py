"""LwF (Li and Hoiem, arXiv 1606.09282), as in FACIL: distil all old logits together."""

import torch
from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy, distillation
from replaybench.declare import BaseOptions
from replaybench.methods.exemplar_free.new_head import NewHead
from replaybench.methods.exemplar_free.protocol import exemplar_free

ABOUT = exemplar_free("LwF", passes=4, within_task=True, colour="#5e3c99")


class Options(BaseOptions):
    """The weight and temperature of LwF's distillation."""

    weight: float = Field(default=1.0, ge=0)
    temperature: float = Field(default=2.0, gt=0)


class LwF(NewHead):
    """Fine-tuning with distillation of the old classes' logits on the new task's images."""

    options: Options

    def setup(self) -> None:
        """Make the teacher."""
        super().setup()
        self.teacher = self.frozen_copy()

    def begin_segment(self) -> None:
        """Copy the model into the teacher."""
        super().begin_segment()
        self.teacher.load_state_dict(self.model.state_dict())

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the incoming batch."""
        return self.update(self.loss, batch, self.segment.classes, int(self.earlier.sum()))

    def loss(self, batch: Examples, current: Tensor, old: int) -> Tensor:
        """Return CE(over `current`) + weight * distillation of the first `old` logits."""
        logits = self.model(batch.x)
        with torch.no_grad():
            taught = self.teacher(batch.x)
        kept = distillation(logits[:, :old], taught[:, :old], self.options.temperature)
        return cross_entropy(logits, batch.y, current) + self.options.weight * kept
