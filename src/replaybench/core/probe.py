"""What a probe may look at. It must leave training, and every random draw, as it was."""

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
    _unsaved = True
    method: Method
    stream: Stream
    train: Inputs
    held_out: Inputs
    train_labels: np.ndarray
    """The dataset's label of every training image."""

    def features(self, images: Inputs, ids: np.ndarray) -> Tensor:
        """[n, d], of unaugmented images, in eval mode."""
        with self.method.observed():
            chunks = upload(ids, images.device).split(images.chunk)
            return torch.cat([self.method.model.features(images.gather(c)) for c in chunks])

    def directions(self, images: Inputs, ids: np.ndarray) -> Tensor:
        return unit(self.features(images, ids))


class Probe:
    """Its attributes are saved in checkpoints, and `result` goes into the record."""

    executions: tuple[str, ...] = ("eager", "compiled", "captured")

    def __init__(self, view: View):
        self.view = view

    def before_step(self) -> None:
        pass

    def after_step(self, segment_steps: int) -> None:
        pass

    def end_segment(self) -> None:
        pass

    def result(self) -> dict[str, Any]:
        raise NotImplementedError
