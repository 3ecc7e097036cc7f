"""A nearest-class-mean classifier."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional


class NearestMean(nn.Module):
    """A nearest-class-mean classifier, with features and means scaled to length 1.

    A class with no example is never predicted.

    Args:
        classes: The number of classes.
        dimension: The length of a feature vector.
    """

    means: Tensor
    """Each class's mean, `[classes, dimension]`."""
    known: Tensor
    """A mask `[classes]` of those that had an example."""

    def __init__(self, classes: int, dimension: int):
        super().__init__()
        self.register_buffer("means", torch.zeros(classes, dimension))
        self.register_buffer("known", torch.zeros(classes, dtype=torch.bool))

    def fit(self, pieces: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Compute the class means afresh.

        Args:
            pieces: Any number of pairs of features `[n, dimension]` and labels `[n]`.
        """
        sums = torch.zeros_like(self.means)
        self.known.fill_(False)
        for features, labels in pieces:
            members = functional.one_hot(labels, len(sums)).T
            sums += members.to(sums) @ functional.normalize(features.to(sums))
            self.known |= members.any(1)
        self.means.copy_(functional.normalize(sums))

    def forward(self, features: Tensor) -> Tensor:
        """Score features by their distance to each class's mean.

        Args:
            features: `[n, dimension]`.

        Returns:
            The negated squared distances `[n, classes]`.
        """
        cosines = functional.normalize(features.to(self.means)) @ self.means.T
        return (2 * cosines - 2).masked_fill(~self.known, -1e30)
