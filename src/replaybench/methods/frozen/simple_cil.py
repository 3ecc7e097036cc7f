"""SimpleCIL (Zhou et al., arXiv 2303.07338): the class whose mean feature has the best cosine."""

from torch.nn import functional

from replaybench.methods.frozen.protocol import on_frozen_features
from replaybench.methods.frozen.statistics import FromFeatures, class_sums

ABOUT = on_frozen_features("SimpleCIL", colour="#88ccee")


class SimpleCIL(FromFeatures):
    def setup(self) -> None:
        self.sums = self.zeros(*self.model.head.weight.shape)

    def end_segment(self) -> None:
        self.sums += class_sums(*self.task_features(), len(self.seen))[0]
        self.set_head(functional.normalize(self.sums))
