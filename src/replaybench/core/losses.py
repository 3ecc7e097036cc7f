"""Loss terms that several methods share."""

import torch
from torch import Tensor
from torch.nn import functional


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Return the mean of values `[n]` under weights `[n]`; 0 if all weights are 0."""
    if weights is None:
        return values.mean()
    return (values * weights).sum() / weights.sum().clamp(min=1e-30)


def cross_entropy(
    logits: Tensor, labels: Tensor, classes: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """Compute the mean cross-entropy, optionally over only some classes.

    Args:
        logits: `[n, classes]`.
        labels: `[n]`.
        classes: A mask `[classes]` or `[n, classes]` of those that the softmax is over.
        weights: The samples' weights `[n]` in the mean.

    Returns:
        A scalar, which is 0 for an empty batch.
    """
    if len(labels) == 0:
        return logits.new_zeros(())
    if classes is not None:
        logits = logits.masked_fill(~classes, -1e9)
    if weights is None:
        return functional.cross_entropy(logits, labels)
    return weighted_mean(functional.cross_entropy(logits, labels, reduction="none"), weights)


def distillation(logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Compute the mean cross-entropy between a teacher's and a student's softened predictions.

    Args:
        logits: The student's logits `[n, classes]`.
        teacher: The teacher's logits `[n, classes]`. They are not detached here.
        temperature: Both are divided by it. The loss is not multiplied by its square.

    Returns:
        A scalar.
    """
    return functional.cross_entropy(logits / temperature, (teacher / temperature).softmax(1))


def supcon(views: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Compute the supervised contrastive loss (Khosla et al., arXiv 2004.11362).

    Args:
        views: Embeddings `[n, d]`, each of length 1.
        labels: `[n]`. Each label must occur at least twice.
        temperature: The similarities are divided by it.

    Returns:
        A scalar: the mean over the `n` anchors.
    """
    others = ~torch.eye(len(views), dtype=torch.bool, device=views.device)
    similarity = views @ views.T / temperature
    same = (labels[:, None] == labels) & others
    normaliser = similarity.masked_fill(~others, -torch.inf).logsumexp(1)
    return (normaliser - (similarity * same).sum(1) / same.sum(1)).mean()


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy `[n]` of the softmax of logits `[n, classes]`, in nats."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
