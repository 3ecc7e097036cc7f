"""The base class of probes, which take measurements while a run trains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.inputs import Inputs, upload
from replaybench.core.method import Method
from replaybench.models.backbone import unit
from replaybench.streams.stream import Stream


@dataclass(frozen=True)
class View:
    """What a probe may look at: the method, the stream, and the training and held-out images."""

    _unsaved = True  # checkpoints leave it out
    method: Method
    stream: Stream
    train: Inputs
    held_out: Inputs
    train_labels: np.ndarray
    """The dataset's label of every training image."""

    def features(self, images: Inputs, ids: np.ndarray) -> Tensor:
        """Return the features `[n, d]` of these `n` images, unaugmented and in eval mode."""
        with self.method.observed():
            chunks = upload(ids, images.device).split(images.chunk)
            return torch.cat([self.method.model.features(images.gather(c)) for c in chunks])

    def directions(self, images: Inputs, ids: np.ndarray) -> Tensor:
        """Return the features `[n, d]` of these `n` images, scaled to length 1."""
        return unit(self.features(images, ids))


class Probe:
    """The base class of a probe, which takes measurements while a run trains.

    It must change neither the model nor any of the run's random draws. Create state in `__init__`,
    after calling `super().__init__(view)`. All attributes are saved in checkpoints.
    """

    executions: tuple[str, ...] = ("eager", "compiled", "captured")
    """How a run with it may be run: as plain PyTorch, on our CPU kernels, and as CUDA graphs."""

    def __init__(self, view: View):
        self.view = view
        """The `method`, the `stream`, and the `train` and `held_out` images.
        `view.features(images, ids)` gives the features `[n, d]` of some of those."""

    def before_step(self) -> None:
        """Override this to look at the run before each incoming batch."""

    def after_step(self, segment_steps: int) -> None:
        """Override this to look at the run after each incoming batch.

        Args:
            segment_steps: The number of steps in this task so far, including this one.
        """

    def end_segment(self) -> None:
        """Override this to look at the run after each task, before it is evaluated."""

    def result(self) -> dict[str, Any]:
        """Override this to return the numbers, lists, arrays or tensors for the run's record."""
        raise NotImplementedError
