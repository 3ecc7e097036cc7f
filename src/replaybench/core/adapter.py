"""The base class of test-time adapters, and what they take and return."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from replaybench.models.classifier import Classifier
from replaybench.settings import Settings


class Arrival(NamedTuple):
    """A batch of test images, without their labels."""

    x: Tensor
    """Normalised images `[n, 3, side, side]`."""
    augmented: Callable[[], Tensor]
    """Call it for the same images under a fresh draw of the training augmentation."""


@dataclass(frozen=True)
class Outcome:
    """An adapter's answer for one batch of test images."""

    scores: Tensor
    """Scores `[n, classes seen]`, from before any update on this batch."""
    flags: dict[str, Tensor] = field(default_factory=dict)
    """For each of the adapter's `detectors`, a mask `[n]` of the images that it flagged."""


class Adapter:
    """The base class of a test-time adaptation method, which is never shown a label.

    Override `predict`. Each evaluation makes a new adapter, with a new copy of the model.
    """

    detectors: dict[str, Callable[[Tensor, Tensor, list[int]], Tensor]] = {}
    """For each flag of its outcomes, a function of the scores `[n, classes]`, the labels `[n]` and
    `ends`, which returns a mask `[n]` of the images that deserved the flag. The evaluator calls
    these afterwards, to report each flag's precision."""

    def __init__(
        self,
        model: Classifier,
        ends: list[int],
        settings: Settings,
        options: Any,
        rng: np.random.Generator,
    ):
        self.model = model.eval().requires_grad_(False)
        """A copy of the trained model, in eval mode and frozen."""
        self.ends = ends
        """The number of classes seen after each task so far."""
        self.settings = settings
        """The run's settings."""
        self.options = options
        """The adapter's own options: an instance of its file's `Options`."""
        self.rng = rng
        """A seeded NumPy generator for the adapter's random choices."""
        self.setup()

    def setup(self) -> None:
        """Override this to create the adapter's state, and to call `move`."""

    def predict(self, batch: Arrival) -> Outcome:
        """Override this to score a batch, and then to adapt to it.

        With `test_mode: held_out`, gradients are off for the images that are only scored.

        Args:
            batch: The test images.

        Returns:
            Their scores `[n, classes seen]`, in an `Outcome`.
        """
        raise NotImplementedError

    def logits(self, x: Tensor, model: Classifier | None = None) -> Tensor:
        """Compute the logits of the classes seen so far.

        Args:
            x: Normalised images `[n, 3, side, side]`.
            model: The network to use; by default `self.model`.

        Returns:
            Logits `[n, classes seen]`.
        """
        return (model or self.model)(x)[:, : self.ends[-1]].to(x.dtype)

    def move(self, weights: Iterable[Tensor], adam: bool = False) -> None:
        """Unfreeze some weights, and create `self.optimizer` for them, at the rate `adapter_lr`.

        Args:
            weights: Parameters of `self.model`.
            adam: Whether to use Adam, and not SGD with momentum 0.9.
        """
        trainable = [weight.requires_grad_() for weight in weights]
        self.optimizer: torch.optim.Optimizer
        if adam:
            self.optimizer = torch.optim.Adam(trainable, self.settings.adapter_lr)
        else:
            self.optimizer = torch.optim.SGD(trainable, self.settings.adapter_lr, momentum=0.9)

    def descend(self, loss: Tensor) -> None:
        """Take one step of the optimiser that `move` made, unless the loss has no gradient.

        Args:
            loss: A scalar.
        """
        if loss.requires_grad:
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
