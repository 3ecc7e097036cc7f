"""The first task of the exemplar-free methods: trained once per seed, and shared by them all.

With self-rotation, as in EFC (Magistri et al., arXiv 2402.03917), each image also comes turned by
one, two and three quarters, and each turn of each class is a class of its own.
"""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from replaybench.core.batches import Batch, Examples
from replaybench.core.growing import Growing
from replaybench.core.losses import cross_entropy
from replaybench.declare import BaseOptions, Settings
from replaybench.methods.exemplar_free.protocol import exemplar_free
from replaybench.plugins.declarations import Parent
from replaybench.settings import sizes


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if reinitialising would overwrite loaded weights."""
    loaded = s.backbone_weights or (s.pretrained and sizes.is_downloaded(s.backbone))
    if loaded and s.options["first_task.he_normal"]:
        return "'first_task.he_normal' would overwrite the backbone's weights. Remove it."
    return None


ABOUT = exemplar_free(
    "First task",
    fixed={"stop_after_task": 1},
    uses=(),
    needs_images=True,
    stage=True,
    passes=12,
    refuse=refuse,
    parent=Parent(shares=("stream", "network", "tasks"), segments=1),
    wording={"rotation": "self-rotation"},
)


class Options(BaseOptions):
    """The first task's own optimiser and schedule."""

    epochs: PositiveInt = 100
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: float = Field(default=1e-3, gt=0)
    head_lr: float | None = Field(default=None, gt=0)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    weight_decay: float = Field(default=2e-4, ge=0)
    milestones: list[PositiveInt] = [45, 90]
    """After each of these epochs the rate falls to a tenth."""
    rotation: bool = True
    """Train with self-rotation."""
    he_normal: bool = False
    """Draw the convolutions' first weights as EFC's code does, not as PyTorch does."""


def rotated(batch: Examples, classes: int) -> tuple[Tensor, Tensor]:
    """Return the images in all four rotations, [4n, 3, side, side], and their labels [4n].

    Class y turned by k > 0 quarters gets the label `classes` + 3y + k - 1.
    """
    x = torch.cat([batch.x.rot90(turns, (2, 3)) for turns in range(4)])
    return x, torch.cat([batch.y, *(classes + 3 * batch.y + turn for turn in range(3))])


class FirstTask(Growing):
    """Supervised training of the first task, optionally with self-rotation."""

    options: Options

    def setup(self) -> None:
        """Add a head for the rotated classes, and make the optimiser."""
        super().setup()
        if self.options.he_normal:
            self.draw_convolutions()
        head, rate = self.model.head, self.settings.head_lr or self.settings.lr
        self.turned = nn.Linear(head.in_features, 3 * head.out_features).to(head.weight.device)
        heads = {"params": [*head.parameters(), *self.turned.parameters()], "lr": rate}
        self.optimize([{"params": self.model.backbone.parameters()}, heads])

    @torch.no_grad()
    def draw_convolutions(self) -> None:
        """Reinitialise the convolutions with He's normal weights, by fan-out."""
        for layer in self.model.modules():
            if isinstance(layer, nn.Conv2d):
                spread = (2 / layer.weight[:, 0].numel()) ** 0.5
                layer.weight.copy_(torch.from_numpy(self.rng.normal(0, spread, layer.weight.shape)))

    def learn(self, batch: Batch) -> Tensor | None:
        """Set the epoch's learning rate, and take one step."""
        self.scale_rates(
            0.1 ** sum(self.position.epoch >= epoch for epoch in self.options.milestones)
        )
        return self.update(self.loss, batch, self.seen, self.seen.repeat(3))

    def loss(self, batch: Examples, classes: Tensor, turned_classes: Tensor) -> Tensor:
        """Return the cross-entropy over the task's `classes` [K] and `turned_classes` [3K]."""
        if not self.options.rotation:
            return cross_entropy(self.model(batch.x), batch.y, classes)
        x, labels = rotated(batch, len(classes))
        features = self.model.features(x.contiguous(memory_format=torch.channels_last))
        logits = torch.cat([self.model.head(features), self.turned(features)], 1)
        return cross_entropy(logits, labels, torch.cat([classes, turned_classes]))
