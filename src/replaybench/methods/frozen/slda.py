"""Deep streaming linear discriminant analysis (Hayes and Kanan, arXiv 1909.01520).

The authors start their covariance from a set of base classes; ours starts empty.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from replaybench.declare import BaseOptions
from replaybench.methods.frozen.protocol import on_frozen_features
from replaybench.methods.frozen.statistics import (
    FromFeatures,
    class_sums,
    discriminant,
    pooled_covariance,
    shrink_by_oas,
)

ABOUT = on_frozen_features("Streaming LDA", colour="#ddcc77")


class Options(BaseOptions):
    """How streaming LDA estimates its covariance."""

    covariance: Literal["streaming", "exact", "oas"] = "streaming"
    """The authors' running rule; the pooled covariance; or that, shrunk as in RanDumb."""
    shrinkage: float = Field(default=1e-4, gt=0, le=1)
    """How far the covariance is moved towards the identity."""


def deviations(features: Tensor, labels: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """Return rows [n, d] whose outer products are the streaming rule's covariance updates.

    Each is a sample less its class's mean so far (0 before the first), times sqrt(t / (t + 1))
    after t samples. `sums` [K, d] and `counts` [K] are from before these samples.
    """
    result = torch.empty_like(features)
    for label in labels.unique():
        own = features[labels == label]
        earlier = counts[label] + torch.arange(len(own), device=own.device)
        means = (sums[label] + own.cumsum(0) - own) / earlier.clamp(min=1)[:, None]
        result[labels == label] = own - means
    steps = counts.sum() + torch.arange(len(features), device=features.device).to(features)
    return result * (steps / (steps + 1)).sqrt()[:, None]


class StreamingLDA(FromFeatures):
    """Linear discriminant analysis with running class means and one shared covariance."""

    options: Options

    def setup(self) -> None:
        """Make room for the class sums and counts, and the sum of outer products."""
        classes, width = self.model.head.weight.shape
        self.sums, self.counts = self.zeros(classes, width), self.zeros(classes)
        self.squares = self.zeros(width, width)

    def end_segment(self) -> None:
        """Add the task to the statistics, and write the discriminant into the head."""
        features, labels = self.task_features()
        streaming = self.options.covariance == "streaming"
        rows = deviations(features, labels, self.sums, self.counts) if streaming else features
        sums, counts = class_sums(features, labels, len(self.seen))
        self.squares += rows.T @ rows
        self.sums += sums
        self.counts += counts

        if streaming:
            covariance = self.squares / self.counts.sum()
        else:
            covariance = pooled_covariance(self.squares, self.sums, self.counts)
        if self.options.covariance == "oas":
            shrink_by_oas(covariance, float(self.counts.sum()))
        covariance.mul_(1 - self.options.shrinkage).diagonal().add_(self.options.shrinkage)
        self.set_head(*discriminant(covariance, self.sums / self.counts.clamp(min=1)[:, None]))
        self.charge(self.squares.numel() * (len(rows) + len(self.squares) / 3 + len(self.seen)))
