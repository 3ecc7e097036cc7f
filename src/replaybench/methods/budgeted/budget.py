"""What the methods on a compute budget share (Zhang et al., arXiv 2404.12766, and its code).

Each takes `budget_steps` steps of `batch_size` images per task, from all sources together, and may
store every labelled image. The training loop stops a method that spends more.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from replaybench.core.batches import NOTHING, Batch, Examples
from replaybench.core.growing import Growing
from replaybench.core.mixing import mixup_or_cutmix
from replaybench.declare import BaseOptions
from replaybench.methods.budgeted.reconstruction import (
    BETAS,
    draw_patches,
    layer_groups,
    reconstruction_loss,
)


class Options(BaseOptions):
    """The options that all methods on a budget share."""

    floor: float = Field(default=0.125, ge=0, le=1)
    """The lowest learning rate of the cosine schedule, as a share of `lr`."""
    layer_decay: float = Field(default=0.65, gt=0, le=1)
    """The factor by which the learning rate falls with each layer below the head."""
    smoothing: float = Field(default=0.1, ge=0, lt=1)
    """Label smoothing."""
    mixing: bool = False
    """Apply mixup or CutMix to each labelled batch."""
    capacity: PositiveInt | None = None
    """Labelled images to store; all by default."""
    micro_batch: PositiveInt | None = None
    """Images per pass, where a whole batch does not fit in memory."""
    whole_head: bool = False
    """Train every class's row from the first task on, as the authors do on CLOC and CGLM."""


def cosine_rate(step: int, steps: int, peak: float, floor: float) -> float:
    """Return a rate on a half cosine from `peak` to `floor`, or to peak / 2 if peak < floor."""
    floor = peak / 2 if peak < floor else floor
    return floor + (peak - floor) * (1 + math.cos(math.pi * step / steps)) / 2


def smoothed(labels: Tensor, seen: Tensor, smoothing: float) -> Tensor:
    """Return one-hot targets [n, K], with `smoothing` spread over the `seen` classes."""
    true = labels[:, None] == torch.arange(len(seen), device=seen.device)
    return (1 - smoothing) * true + smoothing * seen / seen.sum()


def masked_losses(logits: Tensor, targets: Tensor, classes: Tensor) -> Tensor:
    """Return each sample's cross-entropy [n], with the softmax over its `classes` [n, K].

    The soft `targets` [n, K] are cut to those classes, and not rescaled.
    """
    return -(targets * classes * logits.masked_fill(~classes, -1e9).log_softmax(1)).sum(1)


class Passes:
    """A sampler that goes through a set again and again, reshuffled each time."""

    def __init__(self) -> None:
        self.left = np.zeros(0, np.int64)

    def take(self, count: int, among: Batch, rng: np.random.Generator) -> Batch:
        """Return the next `count` samples of `among`, which must be the same set at each call."""
        while len(self.left) < count:
            self.left = np.concatenate([self.left, rng.permutation(len(among))])
        rows, self.left = np.split(self.left, [count])
        return among[rows]


class Budgeted(Growing):
    """The base class of these methods. Its `learn` draws batches, and passes them to `train`."""

    executions = ("eager", "compiled")  # its stages are short, and each has a new optimiser

    def setup(self) -> None:
        """Make the optimiser with layer-wise rates, the empty memory and the samplers."""
        super().setup()
        self.budget = self.settings.of("budget", Options)
        groups = layer_groups(self.model, self.settings, self.budget.layer_decay)
        self.optimize(groups, betas=BETAS, fused=True)
        self.stored, self.stored_tasks = NOTHING, np.zeros(0, np.int64)
        self.current, self.others, self.unlabelled = Passes(), Passes(), Passes()

    def begin_segment(self) -> None:
        """Store the task's labelled images, and cut each task to its share of `capacity`."""
        super().begin_segment()
        self.seen |= self.budget.whole_head
        self.current, self.others, self.unlabelled = Passes(), Passes(), Passes()
        new, task = self.samples[self.rng.permutation(len(self.samples))], self.segment.index
        tasks = np.append(self.stored_tasks, np.full(len(new), task))
        places = np.arange(len(tasks)) - np.searchsorted(tasks, tasks)
        kept = places < (self.budget.capacity or 2**62) // (task + 1)
        self.stored, self.stored_tasks = (self.stored + new)[kept], tasks[kept]

    def memory(self) -> Batch:
        """Return the stored labelled images."""
        return self.stored

    def draw_current(self, count: int) -> Batch:
        """Draw labelled images of the current task."""
        return self.current.take(count, self.samples, self.rng)

    def draw_earlier(self, count: int) -> Batch:
        """Draw stored images of earlier tasks."""
        earlier = self.stored[: np.searchsorted(self.stored_tasks, self.segment.index)]
        return self.others.take(count, earlier, self.rng)

    def draw_unlabelled(self, count: int) -> Batch:
        """Draw unlabelled images of the current task."""
        return self.unlabelled.take(count, self.segment.unlabelled, self.rng)

    def draw_evenly(self, count: int, groups: np.ndarray) -> Batch:
        """Draw stored images so that every group is equally likely. `groups` has each one's."""
        _, sizes = np.unique(groups, return_counts=True)
        chosen = self.rng.integers(len(sizes), size=count)
        places = (sizes.cumsum() - sizes)[chosen] + self.rng.integers(sizes[chosen])
        return self.stored[np.argsort(groups, kind="stable")[places]]

    def follow_cosine(self, first: int = 0, end: int | None = None, peak: float = 1) -> None:
        """Set the rate for a cosine stage from step `first` to `end`, from `peak` times `lr`.

        The optimiser's state is cleared at the stage's first step.
        """
        step, steps = self.position.step - first, (end or self.position.steps) - first
        if step == 0:
            self.optimizer.state.clear()
        self.scale_rates(cosine_rate(step, steps, peak, self.budget.floor))

    def train(
        self, *labelled: tuple[Batch, np.ndarray], unlabelled: Batch = NOTHING, alpha: float = 1
    ) -> None:
        """Take one step on labelled batches, each with a class mask [K], and unlabelled images."""
        terms: list[Any] = []
        for batch, classes in labelled:
            if len(batch):
                mix = mixup_or_cutmix(self.settings.side, self.rng) if self.budget.mixing else None
                terms += [batch, classes, mix]
        order = draw_patches(len(unlabelled), self.model, self.rng) if len(unlabelled) else None
        self.update(self.loss, unlabelled, order, alpha, self.seen, *terms)

    def loss(
        self, unlabelled: Examples, order: Tensor | None, alpha: float, seen: Tensor, *terms: Any
    ) -> Tensor:
        """Return the penalty + alpha * the reconstruction loss + each batch's mean masked CE.

        `terms` holds three values for each labelled batch: the batch, its class mask, and its
        mixing weights or None. `order` is from `draw_patches`.
        """
        loss = self.penalty()
        if order is not None:

            def rebuilt(x: Tensor, order: Tensor) -> Tensor:
                share = alpha * len(x) / len(unlabelled.x)
                return share * reconstruction_loss(self.model, self.settings, x, order)

            loss = loss + self.in_pieces(rebuilt, unlabelled.x, order)
        rows = []
        for batch, classes, mix in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
            x, targets = batch.x, smoothed(batch.y, seen, self.budget.smoothing).to(batch.x)
            if mix is not None:  # with its own reverse
                x, targets = x.lerp(x.flip(0), mix), targets.lerp(targets.flip(0), mix.mean())
            rows.append((x, targets / len(x), classes.expand_as(targets)))
        if rows:
            loss = loss + self.in_pieces(self.classified, *map(torch.cat, zip(*rows, strict=True)))
        return loss

    def classified(self, x: Tensor, targets: Tensor, classes: Tensor) -> Tensor:
        """Return the summed masked cross-entropy of images, against weighted targets [n, K]."""
        return masked_losses(self.model(x).to(targets), targets, classes).sum()

    def penalty(self) -> Tensor:
        """Return a regulariser to add to the loss; here zero."""
        return self.model.head.weight.new_zeros(())

    def in_pieces(self, loss: Callable[..., Tensor], *columns: Tensor) -> Tensor:
        """Return `loss(*columns)`, a sum over rows.

        With `micro_batch`, backpropagate it piece by piece instead, and return zero.
        """
        if self.budget.micro_batch is None:
            return loss(*columns)
        for piece in zip(
            *(column.split(self.budget.micro_batch) for column in columns), strict=True
        ):
            loss(*piece).backward()
        return self.model.head.weight.new_zeros((), requires_grad=True)
