"""SimpleCIL (Zhou et al., arXiv 2303.07338): the class whose mean feature has the best cosine."""

from torch.nn import functional

from replaybench.methods.frozen.protocol import on_frozen_features
from replaybench.methods.frozen.statistics import FromFeatures, class_sums

ABOUT = on_frozen_features("SimpleCIL", colour="#88ccee")


class SimpleCIL(FromFeatures):
    """A cosine classifier whose weights are the classes' mean features."""

    def setup(self) -> None:
        """Make room for each class's sum of features."""
        self.sums = self.zeros(*self.model.head.weight.shape)

    def end_segment(self) -> None:
        """Add the task's features to the sums, and make their directions the head."""
        self.sums += class_sums(*self.task_features(), len(self.seen))[0]
        self.set_head(functional.normalize(self.sums))
