"""PASS (Zhu et al., CVPR 2021), following its code.

Each image also comes turned, and each turn of a class is a class of its own. Old classes are
replayed as noisy prototypes, and features are held near those of the last task's network. Unlike
the code, we do not jitter brightness, the backbone keeps its usual first weights, and the
prototypes use the short last batch too (40 of the 25,000 images of CIFAR-100's first 50 classes).
"""

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from replaybench.declare import GROWING, NO_BUFFER, About, BaseOptions
from replaybench.extend import Batch, Examples, Growing, cross_entropy

ABOUT = About(
    "PASS",
    defaults={
        "backbone": "resnet18",
        "class_order": "shuffled",
        "augment": True,
        "normalize": "dataset",
        "batch_size": 64,
        "epochs": 101,
        "optimizer": "adam",
        "lr": 1e-3,
        "weight_decay": 2e-4,
        "anytime": "none",
    },
    fixed={**NO_BUFFER, **GROWING, "head": "linear"},
    needs_tasks=True,
    sees_segment=True,
    needs_images=True,
    passes=16,
    tiny={"lr": 1e-3},
    public_api=True,
    colour="#e08214",
)


class Options(BaseOptions):
    """PASS's hyperparameters."""

    temperature: float = Field(default=0.1, gt=0)
    prototype_weight: float = Field(default=10.0, ge=0)
    feature_weight: float = Field(default=10.0, ge=0)
    period: PositiveInt = 45
    """The rate falls to a tenth as each epoch of a multiple of this number begins."""


class PASS(Growing):
    """Prototype augmentation, self-supervision by rotation, and feature distillation."""

    options: Options

    def setup(self) -> None:
        """Add a head for the rotated classes, and make room for the prototypes."""
        super().setup()
        head = self.model.head
        self.turned = nn.Linear(head.in_features, 3 * head.out_features)
        self.prototypes, self.radius = torch.zeros_like(head.weight), 0.0

    def begin_segment(self) -> None:
        """Unfreeze the new classes' rotation rows, and copy the model as the teacher."""
        super().begin_segment()
        for parameter in self.turned.parameters():
            self.release(parameter)
            self.hold(parameter, ~self.seen.repeat(3))
        if self.segment.index:
            self.teacher = self.frozen_copy()
        for layer in self.model.modules() if self.segment.index == 1 else ():
            if isinstance(layer, nn.BatchNorm2d) and layer.momentum:  # the code forwards twice
                layer.momentum = 1 - (1 - layer.momentum) ** 2

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw old classes and noise for their prototypes, and take one step."""
        self.scale_rates(0.1 ** ((self.position.epoch + 1) // self.options.period))
        old = int(self.earlier.sum())
        labels = self.rng.integers(old or 1, size=self.settings.batch_size if old else 0)
        noise = self.radius * self.rng.standard_normal((len(labels), self.prototypes.shape[1]))
        classes = np.concatenate([self.seen, self.seen.repeat(3)])
        return self.update(self.loss, batch, labels, noise, classes)

    def scores(self, features: Tensor) -> Tensor:
        """Return tempered logits [n, 4K]. Class y turned by k > 0 quarters is K + 3y + k - 1."""
        logits = torch.cat([self.model.head(features), self.turned(features)], 1)
        return logits / self.options.temperature

    def loss(self, batch: Examples, labels: Tensor, noise: Tensor, classes: Tensor) -> Tensor:
        """Return CE(four rotations) + weighted CE(noisy prototypes) + weighted feature distance.

        `labels` [m] and `noise` [m, d] give the prototypes. `classes` [4K] masks the softmax.
        """
        x = torch.cat([batch.x.rot90(turns, (2, 3)) for turns in range(4)])
        x = x.contiguous(memory_format=torch.channels_last)
        y = torch.cat([batch.y, *(len(self.seen) + 3 * batch.y + turn for turn in range(3))])
        features = self.model.features(x)
        loss = cross_entropy(self.scores(features), y, classes)
        if not len(labels):
            return loss
        with torch.no_grad():
            before = self.teacher.features(x)
        replayed = cross_entropy(self.scores(self.prototypes[labels] + noise), labels, classes)
        moved = torch.dist(features, before)
        self.log(prototypes=replayed, drift=moved)
        return loss + self.options.prototype_weight * replayed + self.options.feature_weight * moved

    @torch.no_grad()
    def end_segment(self) -> None:
        """Store the new classes' mean features. The first task also sets the noise's radius."""
        self.model.eval()
        chunks = self.chunks(self.samples, augmented=True)
        features = torch.cat([self.model.features(chunk.x) for chunk in chunks])
        self.model.train()
        spreads = []
        for label in np.unique(self.samples.labels):
            own = features[self.samples.labels == label]
            self.prototypes[label] = own.mean(0)
            spreads += [float(own.var(0).mean())] if len(own) > 1 else []
        if self.segment.index == 0 and spreads:
            self.radius = float(np.sqrt(np.mean(spreads)))
