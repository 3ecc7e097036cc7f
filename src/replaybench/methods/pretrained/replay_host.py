"""The iCaRL-like host of ARC's code (Chen et al., arXiv 2405.14318).

It trains on the task's data joined with herded exemplars, distils the old logits, and predicts
with its head rather than by class means.
"""

import numpy as np
import torch
from torch import Tensor

from replaybench.core.batches import NOTHING, Batch, Examples
from replaybench.core.losses import cross_entropy, distillation
from replaybench.core.schedules import slots_per_class
from replaybench.methods.pretrained.linear_host import LinearHost
from replaybench.methods.pretrained.protocol import host

ABOUT = host(
    "Replay",
    defaults={"buffer": 2000},
    fixed={"selector": "reservoir", "replay_batch_size": 0, "linear_host.loss": "full"},
    uses=("linear_host",),
    sees_segment=True,
    schedule="joined",
    passes=5,
    colour="#228833",
)


class ReplayHost(LinearHost):
    """Cross-entropy and distillation, on the task's data and herded exemplars."""

    def setup(self) -> None:
        """Make the teacher, and start with no exemplars."""
        super().setup()
        self.teacher = self.frozen_copy()
        self.exemplars = NOTHING

    def memory(self) -> Batch:
        """Return the exemplars, which the schedule mixes into each task."""
        return self.exemplars

    def begin_segment(self) -> None:
        """Copy the model into the teacher."""
        super().begin_segment()
        self.teacher.load_state_dict(self.model.state_dict())

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step on the batch, which includes exemplars."""
        return self.update(self.loss, batch, self.seen, int(self.segment.classes.argmax()))

    def loss(self, batch: Examples, seen: Tensor, old: int) -> Tensor:
        """Return CE(over `seen`) + distillation of the first `old` logits at temperature 2."""
        logits = self.model(batch.x)
        loss = cross_entropy(logits, batch.y, seen)
        if old == 0:
            return loss
        with torch.no_grad():
            taught = self.teacher(batch.x)
        return loss + distillation(logits[:, :old], taught[:, :old], 2)

    def end_segment(self) -> None:
        """Shrink the old classes' exemplars to their share, and herd the new classes'."""
        share, old, kept = (
            slots_per_class(self.settings, int(self.seen.sum())),
            self.exemplars,
            NOTHING,
        )
        for label in np.unique(old.labels):
            kept += old[old.labels == label][:share]
        self.exemplars = kept + self.herded(self.samples, share)
