"""InfLoRA (Liang and Li, arXiv 2404.00228), following its code.

Each task adds a low-rank change to the keys and values of a frozen transformer. The change reads
only directions that the task's inputs use and earlier tasks' did not, and only its other half
learns. The code stores the used directions or the free ones, whichever are fewer; the projection is
the same, and we store the used ones.
"""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import GROWING, NO_BUFFER, About, BaseOptions
from replaybench.extend import Batch, Examples, Growing, ReplaybenchError, cross_entropy

ABOUT = About(
    "InfLoRA",
    defaults={
        "backbone": "timm/vit_base_patch16_224.augreg_in21k",
        "augment": True,
        "crop_area": 0.08,
        "crop_padding": 0,
        "batch_size": 128,
        "epochs": 20,
        "optimizer": "adam",
        "lr": 5e-4,
        "anytime": "none",
    },
    fixed={**NO_BUFFER, **GROWING, "head": "linear", "freeze_backbone": False},
    needs_tasks=True,
    sees_segment=True,
    needs_images=True,
    within_task=True,
    tiny={"backbone": "vit_nano", "inflora.rank": 4},
    public_api=True,
    colour="#66ccee",
)


class Options(BaseOptions):
    """InfLoRA's hyperparameters."""

    rank: PositiveInt = 10
    first_share: float = Field(default=0.95, gt=0, le=1)
    last_share: float = Field(default=1.0, gt=0, le=1)
    """The share of a task's inputs that later tasks must leave alone rises to this."""


class Adapted(nn.Linear):
    """An attention's `qkv` layer, with a low-rank change of keys and values for each task."""

    def __init__(self, plain: nn.Linear):
        super().__init__(plain.in_features, plain.out_features, device="meta")
        self.weight, self.bias = plain.weight, plain.bias
        self.ups = nn.ParameterList()
        self.down: Tensor
        self.register_buffer("down", plain.weight.new_zeros(0, self.in_features))

    def add(self, down: Tensor) -> None:
        """Freeze the earlier changes, and add one: a fixed `down` [rank, d] and a zero `up`."""
        self.ups.requires_grad_(False).append(down.new_zeros(2 * self.in_features, len(down)))
        self.down = torch.cat([self.down, down])

    def forward(self, input: Tensor) -> Tensor:
        """Return queries, keys and values, [n, tokens, 3d], with all the changes added."""
        if not self.ups:
            return super().forward(input)
        change = input @ self.down.T @ torch.cat(list(self.ups), 1).T
        return super().forward(input) + functional.pad(change, (self.in_features, 0))


def widened(used: Tensor, inputs: Tensor, share: float) -> Tensor:
    """Extend the orthonormal basis `used` [d, k] until it holds `share` of `inputs` [d, d]."""
    directions, sizes, _ = torch.linalg.svd(inputs - used @ (used.T @ inputs))
    shares = sizes.square() / inputs.square().sum()
    held = 1 - shares.sum() + shares.cumsum(0)
    count = int(
        (held - shares < share).sum() if used.numel() else (held < share).sum().clamp(min=1)
    )
    return torch.cat([used, directions[:, :count]], 1)[:, : len(used)]


class InfLoRA(Growing):
    """Low-rank adaptation within a subspace that does not interfere with earlier tasks."""

    options: Options

    @classmethod
    def extend_model(cls, model: Any, settings: Any, options: Options) -> None:
        """Freeze the transformer, and wrap each attention's `qkv` layer in `Adapted`."""
        model.backbone.requires_grad_(False)
        attentions = [each for each in model.modules() if hasattr(each, "qkv")]
        if not attentions or options.rank > attentions[0].qkv.in_features:
            raise ReplaybenchError(
                "inflora needs a vision transformer that is at least as wide as 'inflora.rank'. "
                "Use a 'backbone' such as vit_mini."
            )
        for attention in attentions:
            attention.qkv = Adapted(attention.qkv)

    def setup(self) -> None:
        """Start each layer's basis of used directions empty."""
        self.used = [layer.down.T for layer in self.layers()]

    def layers(self) -> list[Adapted]:
        """Return the model's `Adapted` layers."""
        return [each for each in self.model.modules() if isinstance(each, Adapted)]

    @torch.no_grad()
    def second_moments(self) -> list[Tensor]:
        """Return each layer's sum of input outer products [d, d], over the augmented task."""
        sums: dict[nn.Module, Any] = dict.fromkeys(self.layers(), 0)

        def add(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            tokens = inputs[0].flatten(0, 1)
            sums[layer] += tokens.T @ tokens

        hooks = [layer.register_forward_pre_hook(add) for layer in sums]
        for chunk in self.chunks(self.samples, augmented=True):
            self.model.features(chunk.x)
        for hook in hooks:
            hook.remove()
        return list(sums.values())

    def begin_segment(self) -> None:
        """Give each layer a change that reads the task's leading unused input directions."""
        super().begin_segment()
        for layer, used, inputs in zip(
            self.layers(), self.used, self.second_moments(), strict=True
        ):
            directions = torch.linalg.svd(inputs - used @ (used.T @ inputs)).U
            layer.add(directions[:, : self.options.rank].T / math.sqrt(3))

    def moving(self) -> np.ndarray:
        """Train only the head rows of the current task's classes."""
        return self.segment.classes

    def learn(self, batch: Batch) -> Tensor | None:
        """Set the epoch's learning rate on a cosine, and take one step."""
        # The code's schedule lags by an epoch, so the first two have the full rate.
        done = max(0, self.position.epoch - 1) / max(1, self.settings.epochs - 1)
        self.scale_rates(math.cos(0.495 * math.pi * done))
        return self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, classes: Tensor) -> Tensor:
        """Return the cross-entropy over the current task's `classes`, a mask [K]."""
        return cross_entropy(self.model(batch.x), batch.y, classes)

    def end_segment(self) -> None:
        """Add the directions of the task's inputs to each layer's used ones."""
        first, last = self.options.first_share, self.options.last_share
        share = first + (last - first) * self.segment.index / self.settings.tasks
        pairs = zip(self.used, self.second_moments(), strict=True)
        self.used = [widened(used, inputs, share) for used, inputs in pairs]
