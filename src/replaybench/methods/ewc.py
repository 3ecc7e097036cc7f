"""EWC (Kirkpatrick et al., arXiv 1612.00796), as in FACIL.

The Fisher estimate squares whole batches' gradients, so its scale depends on `batch_size`. We take
it in eval mode, on unaugmented images.
"""

from collections.abc import Iterator

from pydantic import Field
from torch import Tensor

from replaybench.batches import Batch, Examples
from replaybench.engine.images import upload
from replaybench.methods.fisher import Anchor
from replaybench.methods.new_head import NewHead
from replaybench.plan.declare import BaseOptions
from replaybench.plan.protocols import exemplar_free

ABOUT = exemplar_free("EWC")


class Options(BaseOptions):
    weight: float = Field(default=5000.0, ge=0)


class EWC(NewHead):
    options: Options
    models_kept = 3

    def setup(self) -> None:
        super().setup()
        self.anchor = Anchor(self.model)

    def learn(self, batch: Batch) -> Tensor | None:
        return self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        return self.new_head_loss(batch, current) + self.options.weight * self.anchor.penalty()

    def end_segment(self) -> Iterator[None]:
        for batch in self.chunks(self.samples, self.settings.batch_size):
            self.anchor.measure(batch, upload(self.seen, batch.x.device))
        self.anchor.settle()
        yield from ()
