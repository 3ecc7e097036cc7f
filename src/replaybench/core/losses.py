"""Loss terms that several methods share."""

import torch
from torch import Tensor
from torch.nn import functional


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Both are [n]. Weights that are all 0 give 0."""
    if weights is None:
        return values.mean()
    return (values * weights).sum() / weights.sum().clamp(min=1e-30)


def cross_entropy(
    logits: Tensor, labels: Tensor, classes: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """The batch mean, or 0 for an empty batch.

    logits [n, K], labels [n]. The softmax is over `classes`, a mask [K] or [n, K], if it is given.
    """
    if len(labels) == 0:
        return logits.new_zeros(())
    if classes is not None:
        logits = logits.masked_fill(~classes, -1e9)
    if weights is None:
        return functional.cross_entropy(logits, labels)
    return weighted_mean(functional.cross_entropy(logits, labels, reduction="none"), weights)


def distillation(logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The cross-entropy between two softened predictions [n, K], not rescaled."""
    return functional.cross_entropy(logits / temperature, (teacher / temperature).softmax(1))


def supcon(views: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss (Khosla et al., arXiv 2004.11362) of unit vectors [n, d].
    Each has at least one other of its label."""
    others = ~torch.eye(len(views), dtype=torch.bool, device=views.device)
    similarity, same = views @ views.T / temperature, (labels[:, None] == labels) & others
    spread = similarity.masked_fill(~others, -torch.inf).logsumexp(1)
    return (spread - (similarity * same).sum(1) / same.sum(1)).mean()


def entropy(logits: Tensor) -> Tensor:
    """Of each row of [n, K], in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
