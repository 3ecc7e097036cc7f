"""MIR: replay what the coming update would harm most (Aljundi et al., arXiv 1908.04742).

As in the ER-ACE authors' code, candidates come from earlier tasks and are scored unaugmented and
in train mode, so scoring moves the real model's BatchNorm statistics. Ties go to the earlier draw.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions

ABOUT = About(
    "MIR", defaults={"lr": 0.1}, needs_tasks=True, passes=15, scratch=("_ahead",), colour="#56b4e9"
)


class Options(BaseOptions):
    """MIR's hyperparameters."""

    candidates: PositiveInt = 50
    """The number of buffer samples that are scored for replay at each step."""


class MIR(Method):
    """Replay of the maximally interfered samples."""

    options: Options

    def setup(self) -> None:
        """Make the model copy that takes the look-ahead step."""
        self._ahead = self.frozen_copy().train()  # overwritten at every step

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw candidates from earlier tasks, and take one step."""
        candidates = self.buffer.draw(self.options.candidates, before=self.segment.index)
        if len(candidates) == 0 or self.settings.replay_batch_size == 0:
            return self.update(self.plain_loss, batch)
        return self.update(self.loss, batch, candidates.plain(), candidates)

    def loss(self, incoming: Examples, candidates: Examples, augmented: Examples) -> Tensor:
        """Backpropagate CE(incoming), then return the CE of the most interfered candidates.

        `augmented` holds the same samples as `candidates`, as they are trained on.
        """
        self.plain_loss(incoming)[0].backward()  # the replay gradient is added to this one
        ranking = self.interference(candidates).argsort(descending=True, stable=True)
        replay = augmented.take(ranking[: self.settings.replay_batch_size])
        return cross_entropy(self.model.logits_apart(replay)[0], replay.y)

    @torch.no_grad()
    def interference(self, candidates: Examples) -> Tensor:
        """Return how much each candidate's loss would rise after the incoming step, [n]."""
        for ahead, now in zip(self._ahead.parameters(), self.model.parameters(), strict=True):
            if now.grad is None:  # a frozen backbone's
                ahead.copy_(now)
            else:
                torch.sub(now, now.grad, alpha=self.settings.lr, out=ahead)
        before, after = (
            functional.cross_entropy(model(candidates.x), candidates.y, reduction="none")
            for model in (self.model, self._ahead)
        )
        return after - before

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes. The chosen samples' forward pass counts as reused."""
        per_step = 2 * self.options.candidates + 2 * self.settings.replay_batch_size
        return samples * (3 + per_step / self.settings.batch_size)
