"""What a test-time adapter is given: a copy of the model, images and task boundaries. No label."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from replaybench.models.classifier import Classifier
from replaybench.settings import Settings


class Arrival(NamedTuple):
    x: Tensor
    augmented: Callable[[], Tensor]
    """The same images under a fresh draw of the training augmentation."""


@dataclass(frozen=True)
class Outcome:
    scores: Tensor
    """[n, classes seen], from before any update on this batch."""
    flags: dict[str, Tensor] = field(default_factory=dict)
    """Which images each detector picked."""


class Adapter:
    """One lives for one evaluation. `ends[i]` is the number of classes in tasks 1 to i + 1."""

    detectors: dict[str, Callable[[Tensor, Tensor, list[int]], Tensor]] = {}
    """For each flag of its outcomes: which images deserved it, given the scores, labels and
    `ends`. The evaluator calls these afterwards, to report the flags' precision."""

    def __init__(
        self,
        model: Classifier,
        ends: list[int],
        settings: Settings,
        options: Any,
        rng: np.random.Generator,
    ):
        self.model, self.ends = model.eval().requires_grad_(False), ends
        self.settings, self.options, self.rng = settings, options, rng
        self.setup()

    def setup(self) -> None:
        """Create the adapter's own state."""

    def predict(self, batch: Arrival) -> Outcome:
        """Gradients are off where the adapter is only to be scored."""
        raise NotImplementedError

    def logits(self, x: Tensor, model: Classifier | None = None) -> Tensor:
        return (model or self.model)(x)[:, : self.ends[-1]].to(x.dtype)

    def move(self, weights: Iterable[Tensor], adam: bool = False) -> None:
        """Let these weights learn, at `adapter_lr`."""
        moving, rate = [weight.requires_grad_() for weight in weights], self.settings.adapter_lr
        self.optimizer = (
            torch.optim.Adam(moving, rate) if adam else torch.optim.SGD(moving, rate, 0.9)
        )

    def descend(self, loss: Tensor) -> None:
        if loss.requires_grad:
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
