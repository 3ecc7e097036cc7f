"""TENT's entropy minimisation, applied to the head, so that it also works on stored features."""

from replaybench.core.adapter import Adapter, Arrival, Outcome
from replaybench.core.losses import entropy
from replaybench.declare import About

ABOUT = About("entropy-head")


class EntropyHead(Adapter):
    """Test-time entropy minimisation by the head."""

    def setup(self) -> None:
        """Make the optimiser for the head."""
        self.move(self.model.head.parameters())

    def predict(self, batch: Arrival) -> Outcome:
        """Score the batch, and then take a step on its mean entropy."""
        z = self.logits(batch.x)
        self.descend(entropy(z).mean())
        return Outcome(z)
