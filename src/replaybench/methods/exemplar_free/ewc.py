"""EWC (Kirkpatrick et al., arXiv 1612.00796), as in FACIL.

The Fisher estimate squares whole batches' gradients, so its scale depends on `batch_size`. We take
it in eval mode, on unaugmented images.
"""

from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.fisher import Anchor
from replaybench.core.inputs import upload
from replaybench.declare import BaseOptions
from replaybench.methods.exemplar_free.new_head import NewHead
from replaybench.methods.exemplar_free.protocol import exemplar_free

ABOUT = exemplar_free("EWC", within_task=True, colour="#35978f")


class Options(BaseOptions):
    """EWC's hyperparameters."""

    weight: float = Field(default=5000.0, ge=0)
    """The weight of the penalty."""


class EWC(NewHead):
    """Fine-tuning with a Fisher-weighted penalty on changes of the weights."""

    options: Options

    def setup(self) -> None:
        """Make the anchor, which holds the old weights and their Fisher information."""
        super().setup()
        self.anchor = Anchor(self.model)

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the incoming batch."""
        return self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        """Return the cross-entropy over the `current` classes [K], plus the weighted penalty."""
        return self.new_head_loss(batch, current) + self.options.weight * self.anchor.penalty()

    def end_segment(self) -> None:
        """Estimate the Fisher information on the task, and anchor the present weights."""
        for batch in self.chunks(self.samples, self.settings.batch_size):
            self.anchor.measure(batch, upload(self.seen, batch.x.device))
        self.anchor.settle()
