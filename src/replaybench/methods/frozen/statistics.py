"""The base class of methods on frozen features, and the algebra of discriminant analysis."""

from collections.abc import Iterator

import torch
from torch import Tensor

from replaybench.extend import Method


class FromFeatures(Method):
    """A method that takes no steps. Override `end_segment`, and call `task_features` there."""

    def begin_segment(self) -> None:
        """Mark the task's classes as seen."""
        self.seen |= self.segment.classes

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        """Allocate a statistic on the model's device, and count it as the method's memory."""
        made = self.model.head.weight.new_zeros(shape, dtype=dtype)
        self.other_bytes += made.nbytes
        return made

    def task_features(self) -> tuple[Tensor, Tensor]:
        """Return the task's features [n, d] in float64 and labels [n], in order of arrival."""
        features, labels = zip(*self.feature_chunks(), strict=True)
        return torch.cat(features).double(), torch.cat(labels)

    def feature_chunks(self, size: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the task's features and labels, `size` images at a time."""
        assert self.segment.samples is not None
        for chunk in self.chunks(self.segment.samples, size, augmented=True):
            yield self.features(chunk.x), chunk.y

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        """Return the backbone's features [n, d], without gradients."""
        return self.model.features(x)

    @torch.no_grad()
    def set_head(self, weight: Tensor, bias: Tensor | float = 0.0) -> None:
        """Overwrite the head's weights [K, d] and bias [K]."""
        self.model.head.weight.copy_(weight)
        self.model.head.bias[:] = bias


def class_sums(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Return each class's sum of features [K, d], and its count [K]."""
    members = (labels == torch.arange(classes, device=labels.device)[:, None]).to(features)
    return members @ features, members.sum(1)


def pooled_covariance(squares: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """Return the within-class covariance [d, d], given the sum of outer products `squares`."""
    means = sums / counts.clamp(min=1)[:, None]
    return squares.addmm(means.T, sums, alpha=-1).div_(counts.sum())


def shrink_by_oas(covariance: Tensor, samples: float) -> Tensor:
    """Apply oracle approximating shrinkage (Chen et al., arXiv 0907.4698), in place."""
    width, level = len(covariance), covariance.diagonal().double().mean()
    square = torch.linalg.vector_norm(covariance, dim=1).double().square().sum() / width**2
    spread = ((samples + 1) * (square - level**2 / width)).clamp(min=1e-300)
    share = float(((square + level**2) / spread).clamp(max=1))
    covariance.mul_(1 - share).diagonal().add_(share * float(level))
    return covariance


def discriminant(covariance: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights [K, d] and biases [K] of linear discriminant analysis."""
    weight = torch.linalg.solve(covariance, means.T).T
    return weight, -(weight * means).sum(1) / 2
