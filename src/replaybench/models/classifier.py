"""A backbone with one head over all classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.batches import Examples
from replaybench.models.resnet import ResNet18
from replaybench.models.slim import Dice, SlimResNet
from replaybench.plan.settings import Settings
from replaybench.randomness import generator

# Width and pooling window.
BACKBONES = {"tiny_resnet18": (8, 4), "reduced_resnet18": (20, 4), "resnet18": (64, None)}


def unit(vectors: Tensor) -> Tensor:
    """Rows scaled to length 1, with the ER-ACE authors' guard against zero."""
    return vectors / (vectors.norm(dim=-1, keepdim=True) + 1e-5)


class CosineHead(nn.Linear):
    """Ten times the cosine between the features and each class's weights."""

    def __init__(self, features: int, classes: int):
        super().__init__(features, classes, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return 10 * unit(input) @ unit(self.weight).T


@dataclass
class Meter:
    """Images forwarded, counting three if a backward pass follows. A model's copies share it."""

    passes: int = 0

    def __deepcopy__(self, memo: Any) -> "Meter":
        return self


def _backbone(settings: Settings, dice: Dice) -> ResNet18 | SlimResNet:
    if settings.backbone == "slim_resnet":
        return SlimResNet(dice)
    width, window = BACKBONES[settings.backbone]
    return ResNet18(width, settings.image_size, window)


class Classifier(nn.Module):
    def __init__(self, settings: Settings, classes: int):
        super().__init__()
        self.dice = Dice(int(generator(settings.seed, "dropout").integers(2**62)))
        head = CosineHead if settings.head == "cosine" else nn.Linear
        with torch.random.fork_rng(devices=[]):  # layers initialise from the global generator
            seed = generator(settings.seed, "weights").integers(2**63)
            torch.default_generator.manual_seed(int(seed))
            self.backbone = _backbone(settings, self.dice)
            self.head = head(self.backbone.dimension, classes)
        self.meter = Meter()
        self.watcher: Callable[[Examples, Tensor], None] | None = None
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def features(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        self.meter.passes += len(x) * (3 if torch.is_grad_enabled() else 1)
        return self.backbone(x, sizes)

    def logits_apart(self, *batches: Examples) -> list[Tensor]:
        return [self.head(features) for features in self.features_apart(*batches)]

    def features_apart(self, *batches: Examples) -> list[Tensor]:
        """Forward batches in order, each with its own BatchNorm statistics. Any may be empty."""
        filled = [batch.x for batch in batches if len(batch.x)]
        if self.backbone.compiled and len(filled) > 1:  # one pass prepares each weight once
            sizes = [len(x) for x in filled]
            outputs = iter(self.features(torch.cat(filled), sizes).split(sizes))
        else:
            outputs = map(self.features, filled)
        nothing = self.head.weight.new_zeros(0, self.backbone.dimension)
        features = [next(outputs) if len(batch.x) else nothing for batch in batches]
        if self.watcher:
            for batch, output in zip(batches, features, strict=True):
                self.watcher(batch, output)
        return features
