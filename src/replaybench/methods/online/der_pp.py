"""DER++ (Buzzega et al., arXiv 2004.07211), as run by Caccia et al. (2022).

The buffer keeps the logits that each sample got on arrival. Half of a replay draw is pulled back
to those logits, and the other half to its labels.
"""

from typing import Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy, weighted_mean
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions

ABOUT = About(
    "DER++",
    defaults={"lr": 0.01, "augment": True},
    passes=9,
    colour="#cc79a7",
    provides=("weighted replay",),
)


class Options(BaseOptions):
    """DER++'s hyperparameters."""

    alpha: float = Field(default=0.25, ge=0)
    """The weight of the squared error against the stored logits."""
    beta: float = Field(default=1.0, ge=0)
    """The weight of the replayed samples' cross-entropy."""
    draws: Literal["halved", "independent"] = "halved"
    """One draw that is forwarded together and halved; or two draws, as in DER++'s own code."""


class DERPlusPlus(Method):
    """Replay of both stored logits and stored labels."""

    options: Options

    def setup(self) -> None:
        """Make the buffer store each sample's logits."""
        self.buffer.keep_logits(len(self.seen), self.model.head.weight.device)

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step, with the incoming batch's softmax over all classes."""
        return self.replay_beside(batch, None)

    def replay_beside(self, batch: Batch, classes: np.ndarray | None) -> Tensor | None:
        """Draw replay samples and take one step. `classes` [K] masks the incoming softmax."""
        size = self.settings.replay_batch_size
        sizes = [2 * size] if self.options.draws == "halved" else [size, size]
        draws = [self.buffer.draw(count) for count in sizes]
        return self.update(self.loss, batch, classes, self.replay_weights(*draws), *draws)

    def loss(
        self, incoming: Examples, classes: Tensor | None, weights: Tensor | None, *draws: Examples
    ) -> tuple[Tensor, Tensor]:
        """Return CE(incoming) + alpha MSE(stored logits) + beta CE(stored labels).

        The incoming logits [n, K] are returned too, for the buffer to store. `weights` holds the
        replayed samples' weights, if the selector sets any.
        """
        new, *old = self.model.logits_apart(incoming, *draws)
        if len(draws) == 1:
            halves = slice(half := len(old[0]) // 2), slice(half, None)
            old, draws = [old[0][h] for h in halves], tuple(draws[0].take(h) for h in halves)
        first, second = (None, None) if weights is None else weights.tensor_split([len(old[0])])
        loss = cross_entropy(new, incoming.y, classes)
        if len(old[0]) and self.buffer.logits is not None:
            errors = (old[0] - self.buffer.logits[draws[0].slots]).square().mean(1)
            loss = loss + self.options.alpha * weighted_mean(errors, first)
        return loss + self.options.beta * cross_entropy(old[1], draws[1].y, weights=second), new
