"""The model that every run trains: a backbone, and one head over all classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Meter, seeded, unit
from replaybench.models.build import Shape, build_backbone
from replaybench.models.kernels.eligibility import is_unmodified
from replaybench.plugins import registry
from replaybench.settings import Settings


class Examples(Protocol):
    """A batch on the device, such as `core.batches.Examples`."""

    @property
    def x(self) -> Tensor:
        """The images, [n, 3, side, side]."""


class CosineHead(nn.Linear):
    """A cosine classifier, with a fixed scale of 10."""

    def forward(self, input: Tensor) -> Tensor:
        """Return ten times the cosine between the features [n, d] and each class's weights."""
        return 10 * unit(input) @ unit(self.weight).T


class UnitHead(nn.Linear):
    """A linear classifier on L2-normalised features."""

    def forward(self, input: Tensor) -> Tensor:
        """Return logits [n, classes] for features [n, d]."""
        return super().forward(unit(input))


HEADS = {  # the layer, and whether it has a bias
    "linear": (nn.Linear, True),
    "bias_free": (nn.Linear, False),
    "cosine": (CosineHead, False),
    "unit": (UnitHead, True),
}


class Classifier(nn.Module):
    """A `backbone` that gives features, and a `head` that turns them into logits.

    Args:
        settings: The run's settings. Its seed decides the initial weights.
        classes: The number of the head's outputs.
        shape: An earlier model's `shape`. If given, no pretrained weights are loaded.
    """

    def __init__(self, settings: Settings, classes: int, shape: Shape | None = None):
        super().__init__()
        head, bias = HEADS[settings.head]
        with seeded(settings.seed, "weights"):
            self.backbone, self.shape = build_backbone(settings, shape)
            self.head = head(self.backbone.dimension, classes, bias)
        self.frozen = settings.freeze_backbone
        if self.frozen:
            self.backbone.requires_grad_(False).eval()
        self.watcher: Callable[[Any, Tensor], None] | None = None
        """If set, `features_apart` calls it with each batch and its features."""
        self.to(memory_format=torch.channels_last)

    @property
    def meter(self) -> Meter:
        """The count of the work that this model and its copies have done."""
        return self.backbone.meter

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. A frozen backbone stays in eval mode."""
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def suit_user_plugins(self, settings: Settings) -> None:
        """Make weights and gradients contiguous if the method, selector or adapter is a user's.

        Channels last is faster, but `view(-1)` fails on it, and so do `parameters_to_vector` and
        `prune`. A probe does not count, since adding one must not change a run's results.
        """
        users_kinds = {plugin.kind for plugin in registry.of_run(settings) if plugin.is_users}
        if users_kinds.isdisjoint(("method", "selector", "adapter")):
            return
        self.to(memory_format=torch.contiguous_format)
        for parameter in self.parameters():
            if parameter.ndim == 4 and parameter.requires_grad:
                parameter.register_hook(_contiguous)  # for `autograd.grad`

    def start_from(self, weights: Mapping[str, Tensor], source: str) -> None:
        """Copy the backbone's weights from another model's state dict, named `source` in errors.

        That model may have had a decoder, which is left out. Prompts keep their initial values.
        """
        ours = self.backbone.pretrained_network().state_dict()
        theirs = {key.removeprefix("backbone.") for key in weights if key.startswith("backbone.")}
        unused = [key for key in sorted(theirs - ours.keys()) if "decoder." not in key]
        if unused:
            raise ReplaybenchError(
                f"{source} has {unused[0]}, and this backbone has not. Use the same backbone."
            )
        for key, tensor in ours.items():
            found = weights.get(f"backbone.{key}")
            if found is None or found.shape != tensor.shape:
                raise ReplaybenchError(
                    f"{source} has no {key} of shape {list(tensor.shape)}. Use weights of the "
                    "same backbone and image size."
                )
            tensor.copy_(found)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [n, classes] for images [n, 3, side, side]."""
        return self.head(self.features(x))

    def features(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        """Return features [n, d] for images [n, 3, side, side].

        With a built-in ResNet, `sizes` cuts the batch into groups that are normalised separately.
        """
        if self.frozen and self.backbone.training:  # a method has replaced or switched it
            self.backbone.eval()
        return self.backbone(x) if sizes is None else self.backbone(x, sizes)

    def logits_apart(self, *batches: Examples) -> list[Tensor]:
        """Return each batch's logits [n, classes], from `features_apart`."""
        return [self.head(features) for features in self.features_apart(*batches)]

    def features_apart(self, *batches: Examples) -> list[Tensor]:
        """Return each batch's features [n, d], each with its own BatchNorm statistics.

        The batches are forwarded in order. Any may be empty.
        """
        images = [batch.x for batch in batches if len(batch.x)]
        if len(images) > 1 and self._can_join():  # the kernels then transform each weight once
            sizes = [len(x) for x in images]
            outputs = iter(self.features(torch.cat(images), sizes).split(sizes))
        else:
            outputs = map(self.features, images)
        empty = self.head.weight.new_zeros(0, self.backbone.dimension)
        features = [next(outputs) if len(batch.x) else empty for batch in batches]
        if self.watcher:
            for batch, output in zip(batches, features, strict=True):
                self.watcher(batch, output)
        return features

    def _can_join(self) -> bool:
        """Whether several batches can reach the backbone as one, unseen by a method's own code.

        The backbone parts them again if one of its layers has been modified.
        """
        overridden = type(self) is not Classifier or "features" in vars(self)
        return self.backbone.compiled and not overridden and is_unmodified(self.backbone)


def _contiguous(gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.contiguous()
