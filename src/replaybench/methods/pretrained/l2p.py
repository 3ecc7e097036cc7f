"""L2P (Wang et al., arXiv 2112.08654), as ARC's code runs it: prompts before a frozen ViT.

That code lets a test batch vote on its prompts. Ours are chosen per image, so that batch-mates
never change a prediction.
"""

import numpy as np
from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.growing import Growing
from replaybench.core.losses import cross_entropy
from replaybench.declare import NO_BUFFER, BaseOptions, Settings
from replaybench.methods.pretrained.protocol import host


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if the model has no prompts."""
    return None if settings.prompt_pool else "l2p needs prompts. Set 'prompt_pool' to 1 or more."


ABOUT = host(
    "L2P",
    defaults={
        "backbone": "google/vit-base-patch16-224",
        "prompt_pool": 10,
        "optimizer": "adam",
        "lr": 1.875e-3,
        "weight_decay": 0.0,
        "batch_size": 16,
        "epochs": 5,
    },
    fixed={**NO_BUFFER, "freeze_backbone": False},
    passes=4,
    within_task=True,
    colour="#aa3377",
    refuse=refuse,
    tiny={"backbone": "vit_nano"},
)


class Options(BaseOptions):
    """L2P's hyperparameters. The pool's sizes are the settings that start with `prompt_`."""

    pull: float = Field(default=0.1, ge=0)
    """The weight of the chosen keys' cosines with the query."""


class L2P(Growing):
    """Training of a prompt pool (`models/prompts.py`), its keys and the head."""

    options: Options

    def moving(self) -> np.ndarray:
        """Train only the head rows of the current task's classes."""
        return self.segment.classes

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the incoming batch."""
        return self.update(self.loss, batch, self.segment.classes)

    def loss(self, batch: Examples, current: Tensor) -> Tensor:
        """Return CE(over `current`) - pull * the summed cosines of the query and chosen keys."""
        features, cosines = self.model.backbone(batch.x, with_cosines=True)
        loss = cross_entropy(self.model.head(features), batch.y, current)
        return loss - self.options.pull * cosines.sum(1).mean()
