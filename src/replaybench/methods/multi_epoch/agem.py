"""A-GEM (Chaudhry et al., arXiv 1812.00420): no step may raise the loss on the memory.

The memory is never trained on. It only gives a reference gradient, and a step that points against
that is projected. Each task stores an equal share of random samples, as in the paper and in
Mammoth's first release. Mammoth now stores one batch of each task, whatever the buffer's size.
"""

import numpy as np
import torch
from torch import Tensor

from replaybench.declare import PER_CLASS, About, Settings
from replaybench.extend import Batch, Method, cross_entropy


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if the buffer or the replay batch is too small."""
    if s.buffer < s.tasks:
        return f"'buffer' cannot be {s.buffer}: {s.method} needs a sample of each task, {s.tasks}."
    if not s.replay_batch_size:
        return f"'replay_batch_size' cannot be 0: {s.method} takes its reference gradient there."
    return None


ABOUT = About(
    "A-GEM",
    defaults={"lr": 0.03, "augment": True},
    fixed={"selector": "reservoir"},
    needs_tasks=True,
    sees_segment=True,
    provides=(PER_CLASS,),
    refuse=refuse,
    public_api=True,
    colour="#6a3d9a",
)


def project(gradients: list[Tensor], reference: list[Tensor]) -> None:
    """Remove from `gradients`, in place, their component against `reference`, if they have one.

    Each list is one vector, in pieces of matching shapes.
    """
    pairs = list(zip(gradients, reference, strict=True))
    overlap = torch.stack([(mine * theirs).sum() for mine, theirs in pairs]).sum()
    squared_length = torch.stack([each.square().sum() for each in reference]).sum()
    excess = overlap.clamp(max=0) / squared_length.clamp(min=1e-30)
    for mine, theirs in pairs:
        mine -= excess * theirs


class AGEM(Method):
    """Fine-tuning with projected gradients."""

    executions = ("eager", "compiled")
    offers_batches = False

    def learn(self, batch: Batch) -> Tensor | None:
        """Take one step of cross-entropy on the incoming batch."""
        return self.update(self.plain_loss, batch)

    def before_update(self) -> None:
        """Project the gradient, so that it does not oppose that of a batch from the memory."""
        if not len(self.buffer):
            return
        old = self.examples(self.buffer.draw(self.settings.replay_batch_size))
        with self.autocast():
            loss = cross_entropy(self.model(old.x), old.y)
        gradients = {each: each.grad for each in self.parameters() if each.grad is not None}
        reference = torch.autograd.grad(loss, list(gradients), materialize_grads=True)
        project(list(gradients.values()), list(reference))

    def end_segment(self) -> None:
        """Store the task's share of random samples."""
        s, samples = self.settings, self.segment.samples
        shuffled = samples[self.rng.permutation(len(samples))]
        if s.buffer_per_class:
            for label in np.unique(shuffled.labels):
                self.buffer.add(shuffled[shuffled.labels == label][: s.buffer_per_class])
        else:
            self.buffer.add(shuffled[: s.buffer // s.tasks])
