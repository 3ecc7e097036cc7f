"""The expanding network DER (Yan et al., arXiv 2103.16788), as the ARC paper's code has it.

Each task adds a copy of the newest backbone, and freezes the earlier ones. The head reads all their
features. A second head must tell the new classes from the old by the newest features alone. That
code neither prunes the copies nor aligns the head's weights.
"""

import copy
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from replaybench.declare import GROWING, About, BaseOptions
from replaybench.extend import Backbone, Batch, Examples, Growing, cross_entropy

ABOUT = About(
    "DER, expanding",
    defaults={
        "backbone": "timm/vit_base_patch16_224.augreg_in21k_ft_in1k",
        "buffer": 2000,
        "batch_size": 32,
        "epochs": 10,
        "lr": 1e-3,
        "momentum": 0.9,
        "weight_decay": 2e-4,
        "anytime": "none",
        "task_checkpoints": True,
    },
    fixed={**GROWING, "head": "linear", "selector": "reservoir", "replay_batch_size": 0},
    needs_tasks=True,
    sees_segment=True,
    needs_images=True,
    schedule="joined",
    tiny={"backbone": "vit_nano", "batch_size": 10, "epochs": 1},
    public_api=True,
    colour="#aa3377",
)


class Options(BaseOptions):
    """DER's hyperparameters."""

    auxiliary: float = Field(default=1.0, ge=0)
    """The weight of the second head's loss."""
    first_decay: float = Field(default=5e-4, ge=0)
    """The weight decay of task 1."""


class Branches(nn.Module):
    """A copy of one module for each task, of which only the newest learns.

    Their outputs are concatenated along the batch axis. So are their inputs, unless `shared_input`.
    """

    def __init__(self, first: nn.Module, shared_input: bool):
        super().__init__()
        self.copies, self.shared_input = nn.ModuleList([first]), shared_input

    def grow(self) -> None:
        """Freeze the copies, and append a trainable copy of the newest."""
        newest = copy.deepcopy(self.copies[-1])
        self.copies.requires_grad_(False).append(newest)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. The earlier copies stay in eval mode."""
        super().train(mode)
        self.copies[:-1].eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        """Return all copies' outputs, [copies * n, ...]."""
        inputs = [x] * len(self.copies) if self.shared_input else x.chunk(len(self.copies))
        return torch.cat([each(own) for each, own in zip(self.copies, inputs, strict=True)])


class SideBySide(Backbone):
    """A backbone that lays the features of its `Branches` side by side."""

    def __init__(self, inner: nn.Module, dimension: int):
        super().__init__()
        self.inner, self.dimension = inner, dimension

    def forward(self, x: Tensor) -> Tensor:
        """Return features [n, copies * d]."""
        return torch.cat(self.inner(x).split(len(x)), 1)


def new_head(features: int, classes: int) -> nn.Linear:
    """Build a linear head with He's uniform weights and no initial bias."""
    head = nn.Linear(features, classes)
    nn.init.kaiming_uniform_(head.weight, nonlinearity="linear")
    nn.init.zeros_(head.bias)
    return head


class DER(Growing):
    """A backbone that grows by a branch for each task, trained with herded exemplars."""

    options: Options

    def setup(self) -> None:
        """Wrap the backbone so that it can grow."""
        self.width, self.exemplars = self.model.backbone.dimension, self.buffer.contents()
        self.model.backbone = SideBySide(self.branched(self.model.backbone), self.width)

    def branched(self, backbone: nn.Module) -> nn.Module:
        """Return the backbone with `Branches` around what is copied: here, all of it."""
        return Branches(backbone, shared_input=True)

    def grow(self) -> None:
        """Add a copy to every `Branches` in the model."""
        for branches in [each for each in self.model.modules() if isinstance(each, Branches)]:
            branches.grow()

    def begin_segment(self) -> None:
        """Add a branch and an auxiliary head, and widen the head, keeping its old weights."""
        model, old = self.model, int(self.seen.sum())
        if old:
            self.grow()
            model.backbone.dimension += self.width
            self.second = new_head(self.width, 1 + int(self.segment.classes.sum()))
        before, model.head = model.head, new_head(model.backbone.dimension, len(self.seen))
        with torch.no_grad():
            model.head.weight[:old, : before.in_features] = before.weight[:old]
            model.head.bias[:old] = before.bias[:old]
        model.head.to(before.weight.device)
        super().begin_segment()

    def learn(self, batch: Batch) -> Tensor | None:
        """Set the task's weight decay, and take one step."""
        old = int(self.earlier.sum())
        for group in self.optimizer.param_groups:
            group["weight_decay"] = self.settings.weight_decay if old else self.options.first_decay
        return self.update(self.loss, batch, self.seen, old)

    def loss(self, batch: Examples, seen: Tensor, old: int) -> Tensor:
        """Return CE(over `seen`) plus the auxiliary CE, in which all `old` classes are one."""
        features = self.model.features(batch.x)
        loss = cross_entropy(self.model.head(features), batch.y, seen)
        if not old:
            return loss
        new_or_old = (batch.y - old + 1).clamp(min=0)
        second = cross_entropy(self.second(features[:, -self.width :]), new_or_old)
        return loss + self.options.auxiliary * second

    def memory(self) -> Batch:
        """Return the exemplars, which the schedule mixes into each task."""
        return self.exemplars

    def end_segment(self) -> None:
        """Shrink the old classes' exemplars to an equal share, and herd the new classes'."""
        share, old = self.settings.buffer // int(self.seen.sum()), self.exemplars
        kept = (old[old.labels == label][:share] for label in np.unique(old.labels))
        self.exemplars = sum(kept, old[:0]) + self.herded(self.samples, share)
