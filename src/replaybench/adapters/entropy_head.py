"""TENT's entropy minimisation, moving the head: what is left of it on stored features."""

from replaybench.core.adapter import Adapter, Arrival, Outcome
from replaybench.core.losses import entropy
from replaybench.declare import About

ABOUT = About("entropy-head")


class EntropyHead(Adapter):
    def setup(self) -> None:
        self.move(self.model.head.parameters())

    def predict(self, batch: Arrival) -> Outcome:
        z = self.logits(batch.x)
        self.descend(entropy(z).mean())
        return Outcome(z)
