"""DER++ (Buzzega et al., arXiv 2004.07211), as run by Caccia et al. (2022).

The buffer keeps the logits that each sample got on arrival. Half of a replay draw is pulled back
to those logits, and the other half to its labels.
"""

from typing import Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from replaybench.batches import Batch, Examples
from replaybench.methods.base import Method
from replaybench.methods.losses import cross_entropy
from replaybench.plan.declare import About, BaseOptions

ABOUT = About("DER++", defaults={"lr": 0.01, "augment": True}, passes=9)


class Options(BaseOptions):
    alpha: float = Field(default=0.25, ge=0)
    beta: float = Field(default=1.0, ge=0)
    draws: Literal["halved", "independent"] = "halved"
    """One draw, forwarded together and halved; or two apart, as in DER++'s own code."""


class DERPlusPlus(Method):
    options: Options

    def setup(self) -> None:
        self.buffer.keep_logits(len(self.seen), self.model.head.weight.device)

    def learn(self, batch: Batch) -> Tensor | None:
        return self.update(self.loss, batch, None, *self.draw())

    def draw(self) -> list[Batch]:
        size = self.settings.replay_batch_size
        sizes = [2 * size] if self.options.draws == "halved" else [size, size]
        return [self.buffer.draw(count) for count in sizes]

    def loss(
        self, incoming: Examples, classes: Tensor | None, *draws: Examples
    ) -> tuple[Tensor, Tensor]:
        new, *old = self.model.logits_apart(incoming, *draws)
        if len(draws) == 1:
            halves = slice(half := len(old[0]) // 2), slice(half, None)
            old, draws = [old[0][h] for h in halves], tuple(draws[0].take(h) for h in halves)
        loss = cross_entropy(new, incoming.y, classes)
        if len(old[0]) and self.buffer.logits is not None:
            stored = self.buffer.logits[draws[0].slots]
            loss = loss + self.options.alpha * functional.mse_loss(old[0], stored)
        return loss + self.options.beta * cross_entropy(old[1], draws[1].y), new
