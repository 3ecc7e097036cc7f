"""FeCAM (Goswami et al., arXiv 2309.14062), as its script for a pretrained ViT runs it.

Each class has its own correlations, and the least Mahalanobis distance wins.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from replaybench.declare import BaseOptions
from replaybench.methods.frozen.protocol import on_frozen_features
from replaybench.methods.frozen.statistics import FromFeatures

ABOUT = on_frozen_features(
    "FeCAM",
    needs_tasks=True,
    predicts_with_head=False,
    holds=lambda s, classes: 4 * 8 * classes * 768**2,  # at ViT-B's width; saving makes 3 copies
    colour="#aa4499",
)


class Options(BaseOptions):
    """The shrinkage of FeCAM's covariances."""

    on_diagonal: float = Field(default=1.0, gt=0)
    """The multiple of the mean variance that is added to each variance."""
    off_diagonal: float = Field(default=0.0, ge=0)
    """The multiple of the mean covariance that is added to each covariance."""


def correlations(covariance: Tensor, options: Options) -> Tensor:
    """Shrink a covariance [d, d], and normalise it to a correlation matrix."""
    width, variances = len(covariance), covariance.diagonal()
    eye = torch.eye(width, dtype=covariance.dtype, device=covariance.device)
    between = (covariance.sum() - variances.sum()) / max(1, width * (width - 1))
    level = variances.mean().clamp(min=1e-12)  # a class may have one image
    shrunk = covariance + options.on_diagonal * level * eye
    shrunk += options.off_diagonal * between * (1 - eye)
    scales = shrunk.diagonal().rsqrt()
    return shrunk * scales * scales[:, None]


class FeCAM(FromFeatures):
    """A Mahalanobis classifier with a correlation matrix for each class."""

    options: Options

    def setup(self) -> None:
        """Make room for each class's mean [d] and inverse correlation matrix [d, d]."""
        classes, width = self.model.head.weight.shape
        self.means = self.zeros(classes, width)
        self.inverses = self.zeros(classes, width, width)

    def end_segment(self) -> None:
        """Compute those statistics for the task's classes, from normalised features."""
        features, labels = self.task_features()
        features = functional.normalize(features)
        for label in labels.unique():
            own = features[labels == label]
            self.means[label] = own.mean(0)
            covariance = own.T.cov(correction=min(1, len(own) - 1))
            self.inverses[label] = correlations(covariance, self.options).inverse()
            self.charge(covariance.numel() * (len(own) + len(covariance)))

    def predict(self, x: Tensor) -> Tensor:
        """Return minus the squared Mahalanobis distance to each class seen, [n, K]."""
        features = functional.normalize(self.features(x).to(self.means))
        scores = features.new_full((len(x), len(self.seen)), -1e30)
        for label in self.seen.nonzero()[0].tolist():
            gaps = features - self.means[label]
            scores[:, label] = -((gaps @ self.inverses[label]) * gaps).sum(1)
        return scores
