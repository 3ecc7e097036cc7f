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
    weight: float = Field(default=5000.0, ge=0)


class EWC(NewHead):
    options: Options

    def setup(self) -> None:
        super().setup()
        self.anchor = Anchor(self.model)

    def learn(self, batch: Batch) -> Tensor | None:
        return self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        return self.new_head_loss(batch, current) + self.options.weight * self.anchor.penalty()

    def end_segment(self) -> None:
        for batch in self.chunks(self.samples, self.settings.batch_size):
            self.anchor.measure(batch, upload(self.seen, batch.x.device))
        self.anchor.settle()
