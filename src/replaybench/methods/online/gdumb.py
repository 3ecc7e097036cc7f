"""GDumb: fill a balanced buffer, then train on it alone (Prabhu et al., ECCV 2020).

With `logit_norm`, the training is that of drimpossible/GDumb for CIFAR-10, which Caccia et al.
(2022) ran. That code has a ResNet-18 of its own, and reports its best test epoch; we report the
last.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.core.mixing import cutmix_box
from replaybench.declare import About, BaseOptions, Settings
from replaybench.models.backbone import allow_single_values
from replaybench.models.classifier import Classifier


def work(settings: Settings, samples: float) -> float:
    """Estimate the run's cost in forward passes: `epochs` of training on a full buffer."""
    return 3 * settings.options["gdumb.epochs"] * settings.buffer


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if there is no batch size for training on the buffer."""
    if not settings.replay_batch_size:
        return "gdumb learns only from batches of its buffer. Raise 'replay_batch_size'."
    return None


ABOUT = About(
    "GDumb",
    defaults={
        "backbone": "resnet18",
        "augment": True,
        "normalize": "dataset",
        "lr": 0.05,
        "momentum": 0.9,
        "weight_decay": 1e-6,
        "replay_batch_size": 16,
    },
    fixed={"selector": "first_per_class", "anytime": "none", "warm_first_task": False},
    final_only=True,
    needs_images=True,
    colour="#8c510a",
    work=work,
    refuse=refuse,
    tiny={"gdumb.epochs": 4},
)


class Options(BaseOptions):
    """The hyperparameters of GDumb's training on its buffer."""

    epochs: PositiveInt = 256
    cutmix: float = Field(default=0.5, ge=0, le=1)
    """The probability that a batch is mixed by CutMix."""
    clip: float = Field(default=10.0, gt=0)
    """The largest norm of the gradient."""
    logit_norm: bool = False
    """End the network with BatchNorm, as the authors' code does."""


def learning_rate(epoch: int, peak: float) -> float:
    """Return an epoch's rate: peak / 10 for warm-up, then cosines with warm restarts.

    Each cosine falls from `peak` to a hundredth of it. They last 1, 2, 4, ... epochs.
    """
    if epoch == 0:
        return peak / 10
    period, floor = 1 << (epoch.bit_length() - 1), peak / 100
    return floor + (peak - floor) * (1 + math.cos(math.pi * (epoch - period) / period)) / 2


class GDumb(Method):
    """Ignore the stream's order, and train once on the final buffer."""

    options: Options

    @classmethod
    def extend_model(cls, model: Classifier, settings: Settings, options: Options) -> None:
        """With `logit_norm`, add a BatchNorm after the head."""
        if options.logit_norm:
            model.head.add_module("norm", nn.BatchNorm1d(model.head.out_features, eps=1e-6))
            model.head.register_forward_hook(lambda head, _, z: head.get_submodule("norm")(z))
            allow_single_values(model.head)

    def setup(self) -> None:
        """Start the epoch count, and the list of rows that are left in the epoch."""
        self.epoch = 0
        self.left = np.zeros(0, np.int64)

    def learn(self, batch: Batch) -> None:
        """Do nothing: the model stays as it was initialised until the stream ends."""

    def end_segment(self) -> Iterator[None]:
        """After the last segment, train on the buffer. Each `yield` allows a checkpoint."""
        size, side = max(1, self.settings.replay_batch_size), self.settings.side
        memory = self.buffer.contents()
        while self.segment.last and (self.epoch < self.options.epochs or len(self.left)):
            if len(self.left) == 0:
                self.left = self.rng.permutation(len(memory))
                self.scale_rates(learning_rate(self.epoch, 1))
                self.epoch += 1
            batch, self.left = memory[self.left[:size]], self.left[size:]
            box = cutmix_box(side, self.rng) & (self.rng.random() < self.options.cutmix)
            partners = self.rng.permutation(len(batch))
            self.update(self.loss, batch, partners, box, clip=self.options.clip)
            yield

    def loss(self, batch: Examples, partners: Tensor, box: Tensor) -> Tensor:
        """Return the CutMix loss: each image gets its partner's pixels within the mask `box`."""
        logits, share = self.model(torch.where(box, batch.x[partners], batch.x)), box.float().mean()
        own, pasted = cross_entropy(logits, batch.y), cross_entropy(logits, batch.y[partners])
        return (1 - share) * own + share * pasted

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes: three for each buffer sample in each epoch."""
        return 3 * self.options.epochs * self.settings.buffer
