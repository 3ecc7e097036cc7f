"""A backbone with one head over all classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Meter, seeded, unit
from replaybench.models.build import Shape, build_backbone
from replaybench.models.kernels.eligibility import is_all_stock
from replaybench.models.slim import DropoutSeeds
from replaybench.settings import Settings
from replaybench.util.randomness import generator


class Examples(Protocol):
    """As in `core/batches.py`."""

    @property
    def x(self) -> Tensor: ...


class CosineHead(nn.Linear):
    """Ten times the cosine between the features and each class's weights."""

    def forward(self, input: Tensor) -> Tensor:
        return 10 * unit(input) @ unit(self.weight).T


class UnitHead(nn.Linear):
    """Linear in the features scaled to length 1."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(unit(input))


HEADS = {  # the layer, and whether it has a bias
    "linear": (nn.Linear, True),
    "bias_free": (nn.Linear, False),
    "cosine": (CosineHead, False),
    "unit": (UnitHead, True),
}


class Classifier(nn.Module):
    def __init__(self, settings: Settings, classes: int, shape: Shape | None = None):
        super().__init__()
        self.dropout_seeds = DropoutSeeds(int(generator(settings.seed, "dropout").integers(2**62)))
        head, bias = HEADS[settings.head]
        with seeded(settings.seed, "weights"):
            self.backbone, self.shape = build_backbone(settings, shape, self.dropout_seeds)
            self.head = head(self.backbone.dimension, classes, bias)
        self.frozen = settings.freeze_backbone
        if self.frozen:
            self.backbone.requires_grad_(False).eval()
        self.watcher: Callable[[Any, Tensor], None] | None = None
        self.to(memory_format=torch.channels_last)

    @property
    def meter(self) -> Meter:
        return self.backbone.meter

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def start_from(self, weights: Mapping[str, Tensor], source: str) -> None:
        """Take another run's backbone. It may have had a decoder, and may lack our prompts."""
        inner = getattr(self.backbone, "vit", self.backbone)
        keys = {key.removeprefix("backbone.") for key in weights if key.startswith("backbone.")}
        if spare := [k for k in sorted(keys - inner.state_dict().keys()) if "decoder." not in k]:
            raise ReplaybenchError(
                f"{source} has {spare[0]}, and this backbone has not. Use the same backbone."
            )
        for key, tensor in inner.state_dict().items():
            found = weights.get(f"backbone.{key}")
            if found is None or found.shape != tensor.shape:
                raise ReplaybenchError(
                    f"{source} has no {key} of shape {list(tensor.shape)}. Use weights of the "
                    "same backbone and image size."
                )
            tensor.copy_(found)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def features(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        if self.frozen and self.backbone.training:  # a method has replaced or switched it
            self.backbone.eval()
        return self.backbone(x) if sizes is None else self.backbone(x, sizes)

    def logits_apart(self, *batches: Examples) -> list[Tensor]:
        return [self.head(features) for features in self.features_apart(*batches)]

    def features_apart(self, *batches: Examples) -> list[Tensor]:
        """Forward batches in order, each with its own BatchNorm statistics. Any may be empty."""
        filled = [batch.x for batch in batches if len(batch.x)]
        if len(filled) > 1 and self._can_join():  # one pass prepares each weight once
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

    def _can_join(self) -> bool:
        """A layer or hook of the method's would see the batches as one."""
        if not self.backbone.compiled or "features" in vars(self):
            return False
        return type(self) is Classifier and is_all_stock(self.backbone)
