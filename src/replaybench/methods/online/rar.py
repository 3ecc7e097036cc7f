"""Repeated augmented rehearsal (Zhang et al., arXiv 2209.13917), as its paper describes it.

It is ER with several updates on each batch, RandAugment, and prediction by the nearest class mean.
Those are settings, so any replay method can take them. The authors' code applies three
operations from another list, some of which blank a 32 px image: see the variant `rar_released`.
"""

import torch
from torch import Tensor

from replaybench.declare import About
from replaybench.extend import Batch, Examples, Method, cross_entropy

ABOUT = About(
    "RAR",
    defaults={
        "repeats": 10,
        "augment": True,
        "augmentation": "randaugment",
        "randaugment_count": 1,
        "randaugment_magnitude": 14,
        "crop_padding": 0,
        "flip": False,
        "predictor": "nearest_mean",
        "normalize": "unit",
    },
    tiny={"repeats": 2},
    public_api=True,
    colour="#999933",
)


class RAR(Method):
    """Experience replay with one joint forward pass. The repeats are a setting."""

    def learn(self, batch: Batch) -> None:
        """Draw a replay batch, and take one step."""
        self.update(self.loss, batch, self.buffer.draw(self.settings.replay_batch_size))

    def loss(self, incoming: Examples, replay: Examples) -> Tensor:
        """Return CE(incoming) + CE(replay), with shared BatchNorm statistics."""
        logits = self.model(torch.cat([incoming.x, replay.x]))
        new, old = logits.split([len(incoming.y), len(replay.y)])
        return cross_entropy(new, incoming.y) + cross_entropy(old, replay.y)
