"""Elastic Feature Consolidation (Magistri et al., arXiv 2402.03917), following its code.

Features may drift only where the old heads do not care, and old classes are replayed as Gaussian
prototypes. Unlike the code, we draw a prototype for each old class that the shuffle picks, keep
the short last batch in the statistics, and take them all from one augmented pass.
"""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.fisher import feature_matrix
from replaybench.core.losses import cross_entropy
from replaybench.declare import BaseOptions, OnlyIf
from replaybench.methods.exemplar_free import feature_geometry as geometry
from replaybench.methods.exemplar_free.new_head import NewHead
from replaybench.methods.exemplar_free.protocol import exemplar_free

ABOUT = exemplar_free(
    "EFC",
    passes=5,
    colour="#c51b7d",
    wording={
        "elastic": "elastic weight",
        "isotropic": "isotropic weight",
        "compensate": "drift compensation",
        "pr_ace": "PR-ACE",
    },
)


class Options(BaseOptions):
    """EFC's hyperparameters, and the switches of its ablations."""

    elastic: float = Field(default=10.0, ge=0)
    """The paper's lambda: the weight of feature drift under the empirical feature matrix."""
    isotropic: float = Field(default=0.1, ge=0)
    """The paper's eta: the weight of feature drift in every direction."""
    loss: Literal["pr_ace", "symmetric"] = "pr_ace"
    compensate: bool = True
    """Move the old prototypes by the estimated drift after each task."""
    sigma: Annotated[float, OnlyIf(compensate=True)] = Field(default=0.2, gt=0)
    """The width of the kernel that weighs the images in that estimate."""
    covariance: Literal["class", "task", "latest"] = "class"
    """Keep a covariance for each class, for each task, or only the latest task's."""
    rank: PositiveInt | None = None
    """Keep only this many eigenvectors of each covariance."""


def pr_ace(
    new: Tensor, y: Tensor, even: Tensor, labels: Tensor, current: Tensor, seen: Tensor
) -> Tensor:
    """Return the PR-ACE loss: CE(new, over `current`) + CE(even, over `seen`).

    `new` [n, K] holds the batch's logits, and `even` [m, K] those of a class-balanced draw of
    prototypes and current images. `y` and `labels` are their labels.
    """
    return cross_entropy(new, y, current) + cross_entropy(even, labels, seen)


def symmetric(new: Tensor, y: Tensor, prototypes: Tensor, labels: Tensor, seen: Tensor) -> Tensor:
    """Return CE(new) + 10 CE(prototypes), both over all `seen` classes. Logits are [n, K]."""
    return cross_entropy(new, y, seen) + 10 * cross_entropy(prototypes, labels, seen)


def even_draw(
    old: int, classes: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Draw `size` classes evenly, and return the old ones and the number of new ones."""
    dealt = np.tile(rng.permutation(classes), 2)[:size]
    return dealt[dealt < old], int((dealt >= old).sum())


class EFC(NewHead):
    """Elastic feature distillation, with replay of Gaussian prototypes."""

    options: Options

    def setup(self) -> None:
        """Make the teacher, the feature matrix, and each class's mean and Cholesky factor."""
        super().setup()
        weights, width = self.model.head.weight, self.model.backbone.dimension
        if weights.is_cuda and self.settings.optimizer != "sgd":
            for group in self.optimizer.param_groups:
                group["fused"] = True  # which saves a tenth of a step
        self.teacher = self.frozen_copy()
        self.matrix, self.means = weights.new_zeros(width, width), weights.new_zeros(weights.shape)
        self.factors = weights.new_zeros(len(weights), width, width)
        self.previous_x, self.previous_y = weights.new_zeros(0), np.zeros(0, np.int64)

    def moving(self) -> np.ndarray:
        """Train the head rows of all classes seen."""
        return self.seen

    def learn(self, batch: Batch) -> None:
        """Draw prototypes' labels and noise, take one step, and keep the batch for the next.

        The new classes' share of the balanced draw is filled with images of the previous batch.
        """
        old, size = int(self.earlier.sum()), self.settings.batch_size
        if self.position.step == 0 or self.options.loss == "symmetric":
            drawn, count = np.resize(self.rng.permutation(old), size), 0
        else:
            drawn, count = even_draw(old, int(self.seen.sum()), size, self.rng)
        labels = np.concatenate([drawn, self.previous_y[:count]])
        noise = self.rng.standard_normal((len(drawn), self.means.shape[1], 1))
        x = self.update(self.loss, batch, labels, noise, self.segment.classes, self.seen)
        assert x is not None
        if not len(self.previous_x):
            self.previous_x = x.new_zeros(size, *x.shape[1:])
        self.previous_x[: len(x)] = x  # in place, where a graph will look for it
        self.previous_y = batch.labels

    def loss(
        self, batch: Examples, labels: Tensor, noise: Tensor, current: Tensor, seen: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the classification loss plus the elastic drift penalty; and the batch's images.

        `noise` [m, d, 1] samples the prototypes of the first m `labels`. The other labels are those
        of the previous batch's first images.
        """
        own, drawn, x = self.options, labels[: len(noise)], batch.x
        if count := len(labels) - len(drawn):
            x = torch.cat(
                [x, self.previous_x[:count].contiguous(memory_format=torch.channels_last)]
            )
        features, again = self.model.features(x).tensor_split([len(batch.x)])
        with torch.no_grad():
            before = self.teacher.features(batch.x)
        prototypes = self.means[drawn] + (self.factors[drawn] @ noise)[..., 0]
        new, even = self.model.head(features), self.model.head(torch.cat([prototypes, again]))
        if own.loss == "pr_ace":
            loss = pr_ace(new, batch.y, even, labels, current, seen)
        else:
            loss = symmetric(new, batch.y, even, labels, seen)
        drift = geometry.elastic_loss(features - before, self.matrix, own.elastic, own.isotropic)
        return loss + drift, batch.x

    def end_segment(self) -> None:
        """Update the stored statistics."""
        with torch.no_grad():
            self.consolidate()

    def consolidate(self) -> None:
        """Compensate the old means, then renew the feature matrix, Gaussians and teacher."""
        own, old, classes = self.options, int(self.earlier.sum()), int(self.seen.sum())
        models = [self.model, self.teacher] if old and own.compensate else [self.model]
        chunks = self.chunks(self.samples, augmented=True)
        outputs = [torch.stack([model.features(chunk.x) for model in models]) for chunk in chunks]
        after, *before = torch.cat(outputs, 1)
        if before:
            self.means[:old] = geometry.compensated(
                self.means[:old], before[0], after, self.matrix, own.sigma
            )
        self.matrix.copy_(feature_matrix(after, self.model.head.weight[:classes]))

        members = [after[self.samples.labels == label] for label in range(old, classes)]
        self.means[old:classes] = torch.stack([rows.mean(0) for rows in members])
        spreads = (geometry.covariance(rows, own.rank) for rows in members)
        if own.covariance == "class":
            for label, spread in enumerate(spreads, old):
                self.factors[label] = geometry.cholesky(spread, label)
        else:
            first, total = old if own.covariance == "task" else 0, sum(spreads, torch.zeros(()))
            self.factors[first:classes] = geometry.cholesky(total / len(members), old)
        self.teacher.load_state_dict(self.model.state_dict())
