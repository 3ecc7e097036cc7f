"""ER-ACE: replay with an asymmetric cross-entropy (Caccia et al., arXiv 2104.05025).

Incoming samples compete only among the classes of their batch, so they cannot push old classes
away; replayed samples rank all classes. The paper and its code mask differently. The default is
the code's rule, since that produced the published numbers.
"""

from typing import Literal

import numpy as np
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions

ABOUT = About(
    "ER-ACE", defaults={"lr": 0.1, "head": "cosine"}, passes=6, within_batch=True, colour="#d55e00"
)


class Options(BaseOptions):
    """ER-ACE's options."""

    mask: Literal["code", "paper"] = "code"
    """Mask the softmax as the authors' code does, or as their paper does."""


def ace_masks(labels: np.ndarray, seen: np.ndarray, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Return masks [K] of the classes in the softmax: for incoming, and for replayed samples.

    `labels` [n] are the incoming batch's, and `seen` [K] marks the classes met so far.
    """
    incoming = np.zeros_like(seen)
    incoming[labels] = True
    if rule == "paper":
        return incoming, seen
    incoming[np.flatnonzero(seen)[-1] :] = True  # the newest class, and all that are yet to come
    return incoming, np.ones_like(seen)


class ERACE(Method):
    """Experience replay with a masked softmax on the incoming batch."""

    options: Options

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw a replay batch, build the two masks, and take one step."""
        replay = self.buffer.draw(self.settings.replay_batch_size)
        masks = ace_masks(batch.labels, self.seen, self.options.mask)
        return self.update(self.loss, batch, replay, *masks)

    def loss(self, incoming: Examples, replay: Examples, present: Tensor, known: Tensor) -> Tensor:
        """Return CE(incoming, over `present`) + CE(replay, over `known`). Masks are [K]."""
        new, old = self.model.logits_apart(incoming, replay)
        return cross_entropy(new, incoming.y, present) + cross_entropy(old, replay.y, known)
