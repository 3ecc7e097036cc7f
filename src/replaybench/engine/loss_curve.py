"""The training loss, as a mean over each stretch of steps. Nothing here waits for the device."""

import math
from typing import Any

import torch
from torch import Tensor

from replaybench.core.stepper import Stepper

POINTS = 100  # about, over a run's scheduled steps


class LossCurve:
    def __init__(self, stepper: Stepper, steps: int):
        self._stepper, self._pending = stepper, list[Tensor]()
        self._stride = math.ceil(steps / POINTS)
        self.step: list[int] = []
        self.loss: list[float | None] = []

    def note(self, step: int, segment_ends: bool = False) -> None:
        """Steps that are taken where a segment ends are on no schedule, so stretches can grow."""
        stretch = step - (self.step[-1] if self.step else 0)
        if self._stepper.losses and (segment_ends or stretch >= max(self._stride, step // POINTS)):
            self.step.append(step)
            self._pending.append(self._stepper.mean_loss())

    def settle(self) -> dict[str, Any]:
        if self._pending:
            means = torch.stack(self._pending).tolist()
            self.loss += [float(f"{mean:.5g}") if math.isfinite(mean) else None for mean in means]
            self._pending.clear()
        return {"step": self.step, "loss": self.loss}
