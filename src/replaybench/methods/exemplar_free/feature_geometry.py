"""EFC's statistics of the feature space. Features are [n, d], and a head's weights [C, d]."""

import torch
from torch import Tensor

from replaybench.errors import ReplaybenchError

JITTERS = (1e-5, 1e-4, 1e-3, 1e-2)


def elastic_loss(drift: Tensor, matrix: Tensor, elastic: float, isotropic: float) -> Tensor:
    """Return the mean of drift' (lambda E + eta I) drift, where E is `matrix` [d, d]."""
    return (drift * (elastic * drift @ matrix + isotropic * drift)).sum(1).mean()


def compensated(
    means: Tensor, before: Tensor, after: Tensor, matrix: Tensor, sigma: float
) -> Tensor:
    """Return class means [C, d], each moved by a weighted mean of the features' drift.

    `before` and `after` are the task's features under the old and the new network. An image weighs
    more the nearer it was to the class's mean, as measured by `matrix`.
    """
    means, before, after, matrix = (tensor.double() for tensor in (means, before, after, matrix))
    own = [((points @ matrix) * points).sum(1) for points in (means, before)]
    distances = own[0][:, None] - 2 * means @ matrix @ before.T + own[1]
    span = distances.max() - distances.min()
    scaled = (distances - distances.min()) / span if span > 0 else torch.zeros_like(distances)
    return means + (-scaled / (2 * sigma**2)).softmax(1) @ (after - before)


def covariance(features: Tensor, rank: int | None = None) -> Tensor:
    """Return the features' covariance [d, d], cut to `rank` if given. One image gives zero."""
    centred = features.double() - features.double().mean(0)
    full = centred.T @ centred / max(1, len(features) - 1)
    if rank is None:
        return full
    values, vectors = torch.linalg.eigh(full)
    return vectors[:, -rank:] * values[-rank:] @ vectors[:, -rank:].T


def cholesky(matrix: Tensor, label: int) -> Tensor:
    """Return a covariance's Cholesky factor, adding the least of `JITTERS` that allows one."""
    identity = torch.eye(len(matrix)).to(matrix)
    for jitter in JITTERS:
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter * identity)
        if not failed:
            return factor
    raise ReplaybenchError(
        f"the covariance of class number {label + 1} in the class order cannot be factored. "
        "Its features may have diverged: lower 'lr'."
    )
