"""Fine-tuning as in FACIL (Masana et al., arXiv 2010.15277): only the newest head is trained.

It is the base of the exemplar-free methods. They start from a shared first task, after which
BatchNorm is frozen entirely, as in EFC's code.
"""

import numpy as np
from torch import Tensor, nn

from replaybench.core.batches import Batch, Examples
from replaybench.core.growing import Growing
from replaybench.core.losses import cross_entropy
from replaybench.methods.exemplar_free.protocol import exemplar_free

ABOUT = exemplar_free("Fine-tuning, new head", within_task=True, colour="#b8b03a")


class NewHead(Growing):
    """Fine-tuning of the backbone and of the current task's head rows."""

    def setup(self) -> None:
        """Freeze BatchNorm's statistics and parameters."""
        super().setup()
        self.model.eval()
        for layer in self.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.requires_grad_(False)

    def moving(self) -> np.ndarray:
        """Train only the head rows of the current task's classes."""
        return self.segment.classes

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the incoming batch."""
        return self.update(self.new_head_loss, batch, self.segment.classes)

    def new_head_loss(self, batch: Examples, current: Tensor) -> Tensor:
        """Return the cross-entropy over the `current` task's classes, a mask [K]."""
        return cross_entropy(self.model(batch.x), batch.y, current)
