"""Pretraining by masked reconstruction. It reads no label, so its accuracy means nothing.

A run that sets `pretrain_dataset` starts from this one, which all methods and seeds share.
"""

import math

from pydantic import Field, PositiveInt
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.growing import Growing
from replaybench.declare import NO_BUFFER, About, BaseOptions
from replaybench.methods.budgeted.protocol import DIET_AT_32_PX
from replaybench.methods.budgeted.reconstruction import (
    BETAS,
    draw_patches,
    layer_groups,
    reconstruction_loss,
)
from replaybench.plugins.declarations import Parent

ABOUT = About(
    "MAE pretraining",
    defaults=DIET_AT_32_PX,
    fixed={
        **NO_BUFFER,
        "scenario": "mixed",
        "decoder": True,
        "optimizer": "adamw",
        "anytime": "none",
        "pretrain_dataset": None,
    },
    stage=True,
    passes=2,
    parent=Parent(
        shares=("network",),
        wanted_by="pretrain_dataset",
        renames={"dataset": "pretrain_dataset", "crop_area": "unlabelled_crop_area"},
    ),
    tiny={"backbone": "vit_nano", "mae.epochs": 1, "mae.batch_size": 10},
)


class Options(BaseOptions):
    """The pretraining's own schedule."""

    epochs: PositiveInt = 100
    batch_size: PositiveInt = 256
    lr: float = Field(default=1e-3, gt=0)
    warm_up: float = Field(default=0.05, ge=0, lt=1)
    """The length of the warm-up, as a share of the steps."""


def rate_share(step: int, steps: int, warm_up: float) -> float:
    """Return the learning rate's factor: a linear warm-up, then half a cosine down to 0."""
    rising = math.ceil(warm_up * steps)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


class MAE(Growing):
    """Training of a masked autoencoder."""

    options: Options

    def setup(self) -> None:
        """Make the optimiser, with no weight decay on vectors."""
        super().setup()
        self.optimize(layer_groups(self.model, self.settings, 1), betas=BETAS, fused=True)

    def learn(self, batch: Batch) -> Tensor | None:
        """Set the learning rate, draw the patches to hide, and take one step."""
        self.scale_rates(rate_share(self.position.step, self.position.steps, self.options.warm_up))
        return self.update(self.loss, batch, draw_patches(len(batch), self.model, self.rng))

    def loss(self, batch: Examples, order: Tensor) -> Tensor:
        """Return the mean squared error over the hidden patches."""
        return reconstruction_loss(self.model, self.settings, batch.x, order)
