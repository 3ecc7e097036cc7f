"""Predict the class whose mean direction is nearest."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional


class NearestMean(nn.Module):
    """Features and means are scaled to length 1. A class with no example is never predicted."""

    means: Tensor
    known: Tensor

    def __init__(self, classes: int, dimension: int):
        super().__init__()
        self.register_buffer("means", torch.zeros(classes, dimension))
        self.register_buffer("known", torch.zeros(classes, dtype=torch.bool))

    def fit(self, pieces: Iterable[tuple[Tensor, Tensor]]) -> None:
        """From features [n, d] and their labels [n], in any number of pieces."""
        sums = torch.zeros_like(self.means)
        self.known.fill_(False)
        for features, labels in pieces:
            members = functional.one_hot(labels, len(sums)).T
            sums += members.to(sums) @ functional.normalize(features.to(sums))
            self.known |= members.any(1)
        self.means.copy_(functional.normalize(sums))

    def forward(self, features: Tensor) -> Tensor:
        """[n, classes]: minus the squared distances."""
        cosines = functional.normalize(features.to(self.means)) @ self.means.T
        return (2 * cosines - 2).masked_fill(~self.known, -1e30)
