"""iid++: iid with a second batch per step, so that it costs what replay does (Caccia et al., 2022).

The second batch comes from an independent shuffle and has its own forward pass.
"""

from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import NO_BUFFER, About

ABOUT = About(
    "iid++",
    defaults={"lr": 0.01},
    fixed={**NO_BUFFER, "scenario": "mixed"},
    sees_segment=True,
    passes=6,
    colour="#4d4d4d",
)


class IIDPlusPlus(Method):
    """Joint training with two batches in each step."""

    def setup(self) -> None:
        """Start the second shuffle empty."""
        self.drawn = 0
        self.order = self.rng.permutation(0)

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the incoming batch and the next batch of the second shuffle."""
        samples = self.segment.samples
        assert samples is not None
        start = self.drawn % len(samples)
        if start == 0:
            self.order = self.rng.permutation(len(samples))
        self.drawn += len(batch)
        return self.update(self.loss, batch, samples[self.order[start : start + len(batch)]])

    def loss(self, first: Examples, second: Examples) -> Tensor:
        """Return the sum of the two batches' cross-entropies."""
        one, two = self.model.logits_apart(first, second)
        return cross_entropy(one, first.y) + cross_entropy(two, second.y)

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes: three for each of two images per sample."""
        return 6 * samples
