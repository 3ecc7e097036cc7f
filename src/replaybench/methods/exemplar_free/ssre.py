"""SSRE (Zhu et al., arXiv 2203.06359), following its code.

After the first task, the ResNet is frozen. Each later task trains a 1x1 side branch beside every
3x3 convolution of the blocks, and then merges it in. A sample that resembles an old class's
prototype is mostly distilled, and any other mostly classified. The code weighs the two by that
resemblance, where the paper has a threshold.

The authors release the first task's weights and not their training, so it is plain cross-entropy
here, as in their trainer. We do not jitter brightness, and prototypes use the short last batch too.
"""

from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import GROWING, NO_BUFFER, About, BaseOptions, Settings
from replaybench.extend import Batch, Examples, Growing, cross_entropy

RESNETS = "resnet18", "reduced_resnet18", "tiny_resnet18", "narrow_resnet10", "timm/resnet18"


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message unless the backbone is a ResNet whose blocks can be expanded."""
    if s.backbone.partition(".")[0] not in RESNETS:
        return f"{s.method} cannot expand 'backbone: {s.backbone}'. Use {', '.join(RESNETS)}."
    return None


ABOUT = About(
    "SSRE",
    defaults={
        "backbone": "resnet18",
        "class_order": "shuffled",
        "augment": True,
        "normalize": "dataset",
        "batch_size": 128,
        "epochs": 60,
        "optimizer": "adam",
        "lr": 2e-4,
        "weight_decay": 5e-4,
        "anytime": "none",
    },
    fixed={**NO_BUFFER, **GROWING, "head": "linear", "freeze_backbone": False},
    needs_tasks=True,
    sees_segment=True,
    needs_images=True,
    refuse=refuse,
    tiny={"lr": 2e-4},
    public_api=True,
    colour="#542788",
)


class Options(BaseOptions):
    """SSRE's hyperparameters."""

    first_rate: float = Field(default=5.0, gt=0)
    """The first task's learning rate, as a multiple of `lr`."""
    temperature: float = Field(default=0.1, gt=0)
    prototype_weight: float = Field(default=10.0, ge=0)
    feature_weight: float = Field(default=1.0, ge=0)
    period: PositiveInt = 45
    """The rate falls to a tenth after every so many epochs."""


class Expanded(nn.Module):
    """A 3x3 convolution plus a 1x1 side branch, which starts at zero."""

    def __init__(self, main: nn.Conv2d):
        super().__init__()
        self.main = main
        self.side = nn.Conv2d(main.in_channels, main.out_channels, 1, main.stride[0], bias=False)
        nn.init.zeros_(self.side.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Return the sum of the two branches."""
        return self.main(x) + self.side(x)

    @torch.no_grad()
    def merged(self) -> nn.Conv2d:
        """Add the side branch's weights into the main convolution, and return that."""
        self.main.weight += functional.pad(self.side.weight, (1, 1, 1, 1))
        return self.main


@torch.no_grad()
def fold_scale(conv: nn.Conv2d, norm: Any) -> None:
    """Move the scale of a BatchNorm in eval mode into the convolution. It is left with a shift."""
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    conv.weight *= scale[:, None, None, None]
    norm.bias -= norm.running_mean * scale
    norm.weight.fill_(1)
    norm.running_mean.zero_()
    norm.running_var.fill_(1 - norm.eps)


def expandable(backbone: nn.Module) -> list[tuple[nn.Module, str, nn.Module]]:
    """List each 3x3 convolution of a ResNet's blocks as (its parent, its name, its BatchNorm)."""
    found = []
    modules: Any = backbone.modules()
    for block in modules:
        if hasattr(block, "second"):
            found += [(layer, "conv", layer.norm) for layer in (block.first, block.second)]
        elif hasattr(block, "bn2"):  # timm's
            found += [(block, "conv1", block.bn1), (block, "conv2", block.bn2)]
    return found


def resemblance(features: Tensor, prototypes: Tensor) -> Tensor:
    """Return each feature's largest cosine to a prototype: [n], from [n, d] and [m, d]."""
    return (functional.normalize(features) @ functional.normalize(prototypes).T).amax(1)


class SSRE(Growing):
    """Side branches that are merged after each task, and replay of the classes' mean features."""

    options: Options

    def setup(self) -> None:
        """Make room for each class's mean feature."""
        super().setup()
        self.prototypes = torch.zeros_like(self.model.head.weight)

    def begin_segment(self) -> None:
        """After the first task: freeze the backbone, copy the teacher, and add side branches."""
        super().begin_segment()
        if self.segment.index == 1:
            self.model.eval().backbone.requires_grad_(False)
            for owner, name, norm in expandable(self.model.backbone):
                fold_scale(getattr(owner, name), norm)
        if self.segment.index:
            self.teacher = self.frozen_copy()
            for owner, name, _ in expandable(self.model.backbone):
                setattr(owner, name, Expanded(getattr(owner, name)))

    def learn(self, batch: Batch) -> Tensor | None:
        """Set the epoch's learning rate, draw old classes to replay, and take one step."""
        own, old = self.options, int(self.earlier.sum())
        self.scale_rates(
            0.1 ** (self.position.epoch // own.period) * (1 if old else own.first_rate)
        )
        replayed = self.rng.integers(old or 1, size=self.settings.batch_size if old else 0)
        return self.update(self.loss, batch, replayed, old, int(self.seen.sum()))

    def loss(self, batch: Examples, replayed: Tensor, old: int, seen: int) -> Tensor:
        """Return (1 - r) CE + weighted CE(prototypes) + weighted r |feature drift|.

        r is each sample's `resemblance` to the old prototypes. `replayed` [m] names the prototypes.
        `old` and `seen` count classes.
        """
        own, head, features = self.options, self.model.head, self.model.features(batch.x)
        logits = head(features)[:, :seen] / own.temperature
        errors = functional.cross_entropy(logits, batch.y, reduction="none")
        if not old:
            return errors.mean()
        with torch.no_grad():
            before = self.teacher.features(batch.x)
        alike = resemblance(features, self.prototypes[:old])  # not detached, as in the code
        drift = (alike * (features - before).norm(dim=1)).sum()
        kept = cross_entropy(head(self.prototypes[replayed])[:, :seen] / own.temperature, replayed)
        self.log(prototypes=kept, drift=drift)
        learned = ((1 - alike) * errors).mean()
        return learned + own.prototype_weight * kept + own.feature_weight * drift

    @torch.no_grad()
    def end_segment(self) -> None:
        """Merge the side branches, and store the new classes' mean features."""
        if self.segment.index:
            for owner, name, _ in expandable(self.model.backbone):
                setattr(owner, name, getattr(owner, name).merged())
        self.model.eval()
        for label in np.unique(self.samples.labels):
            chunks = self.chunks(self.samples[self.samples.labels == label], augmented=True)
            self.prototypes[label] = torch.cat([self.model.features(c.x) for c in chunks]).mean(0)
