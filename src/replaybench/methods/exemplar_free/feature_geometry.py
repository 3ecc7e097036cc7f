"""EFC's statistics of the feature space. Features are [n, d], and a head's weights [C, d]."""

import torch
from torch import Tensor

from replaybench.errors import ReplaybenchError

JITTERS = (1e-5, 1e-4, 1e-3, 1e-2)


def elastic_loss(drift: Tensor, matrix: Tensor, elastic: float, isotropic: float) -> Tensor:
    """The mean of drift' (lambda E + eta I) drift."""
    return (drift * (elastic * drift @ matrix + isotropic * drift)).sum(1).mean()


def compensated(
    means: Tensor, before: Tensor, after: Tensor, matrix: Tensor, sigma: float
) -> Tensor:
    """Means [C, d], moved by the drift of the images that were nearest to them under `matrix`."""
    means, before, after, matrix = (tensor.double() for tensor in (means, before, after, matrix))
    own = [((points @ matrix) * points).sum(1) for points in (means, before)]
    distances = own[0][:, None] - 2 * means @ matrix @ before.T + own[1]
    span = distances.max() - distances.min()
    scaled = (distances - distances.min()) / span if span > 0 else torch.zeros_like(distances)
    return means + (-scaled / (2 * sigma**2)).softmax(1) @ (after - before)


def covariance(features: Tensor, rank: int | None = None) -> Tensor:
    """Zero for a single image. With `rank`, only that many leading eigenvectors are kept."""
    centred = features.double() - features.double().mean(0)
    full = centred.T @ centred / max(1, len(features) - 1)
    if rank is None:
        return full
    values, vectors = torch.linalg.eigh(full)
    return vectors[:, -rank:] * values[-rank:] @ vectors[:, -rank:].T


def cholesky(matrix: Tensor, label: int) -> Tensor:
    identity = torch.eye(len(matrix)).to(matrix)
    for jitter in JITTERS:
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter * identity)
        if not failed:
            return factor
    raise ReplaybenchError(
        f"the covariance of class number {label + 1} in the class order cannot be factored. "
        "Its features may have diverged: lower 'lr'."
    )
