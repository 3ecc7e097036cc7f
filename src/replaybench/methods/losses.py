"""Loss terms that several methods share."""

from torch import Tensor
from torch.nn import functional


def cross_entropy(logits: Tensor, labels: Tensor, classes: Tensor | None = None) -> Tensor:
    """The batch mean, or 0 for an empty batch.

    logits [n, K], labels [n]. The softmax is over `classes`, a mask [K], if it is given.
    """
    if len(labels) == 0:
        return logits.new_zeros(())
    if classes is not None:
        logits = logits.masked_fill(~classes, -1e9)
    return functional.cross_entropy(logits, labels)
