"""Proxy-based contrastive replay (Lin et al., arXiv 2304.04408), following its code.

Each view is contrasted with the head's rows of all the views in the step. So a class that is
absent gets no gradient, and one that is frequent counts as often as it comes.
"""

import torch
from pydantic import Field
from torch import Tensor

from replaybench.declare import About, BaseOptions
from replaybench.extend import Batch, Examples, Method, cross_entropy

ABOUT = About(
    "PCR",
    defaults={"augment": True, "augmentation": "simclr", "normalize": "unit"},
    fixed={"head": "cosine"},
    needs_images=True,
    within_batch=True,
    work=lambda s, samples: 6 * samples * (1 + s.replay_batch_size / s.batch_size),
    public_api=True,
    colour="#882255",
)
HEAD_SCALE = 10  # what the cosine head multiplies by


class Options(BaseOptions):
    """PCR's hyperparameters."""

    temperature: float = Field(default=0.09, gt=0)


def proxy_loss(cosines: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return the contrastive loss of each view against the proxies of all n views' labels.

    `cosines` [n, K] are between each view and each class's proxy, which is its row of the head.
    """
    own_column = torch.arange(len(labels), device=labels.device)
    return cross_entropy(cosines[:, labels] / temperature, own_column)


class PCR(Method):
    """Replay with a contrastive loss between samples and class proxies."""

    options: Options

    def learn(self, batch: Batch) -> None:
        """Take one step on plain and augmented views of the incoming and a replay batch."""
        if len(self.buffer):
            replay = self.buffer.draw(self.settings.replay_batch_size)
            self.update(self.loss, batch.plain(), batch, replay.plain(), replay)

    def loss(self, *views: Examples) -> Tensor:
        """Return the proxy loss of two incoming views and two replayed ones, in that order."""
        incoming, replay = Examples.joined(*views[:2]), Examples.joined(*views[2:])
        cosines = torch.cat(self.model.logits_apart(incoming, replay)) / HEAD_SCALE
        return proxy_loss(cosines, torch.cat([incoming.y, replay.y]), self.options.temperature)
