"""The training loss and all that a method logs, as means over stretches of steps. Nothing here
waits for the device."""

import math
from typing import Any

import torch
from torch import Tensor

from replaybench.core.stepper import Stepper

POINTS = 100  # about, over a run's scheduled steps


class Curves:
    def __init__(self, stepper: Stepper, steps: int):
        self._stepper, self._pending = stepper, list[tuple[str, int, Tensor]]()
        self._stride = math.ceil(steps / POINTS)
        self.last = 0
        self.curves: dict[str, dict[str, list[Any]]] = {"loss": {"step": [], "value": []}}

    def note(self, step: int, segment_ends: bool = False) -> None:
        """Steps that are taken where a segment ends are on no schedule, so stretches can grow."""
        if segment_ends or step - self.last >= max(self._stride, step // POINTS):
            self.last = step
            for name, totals in self._stepper.logged.items():
                self._pending.append((name, step, totals.clone()))
                totals.zero_()

    def settle(self) -> dict[str, dict[str, list[Any]]]:
        sums = torch.stack([each[2] for each in self._pending]).tolist() if self._pending else []
        for (name, step, _), (total, count) in zip(self._pending, sums, strict=True):
            if count:
                curve = self.curves.setdefault(name, {"step": [], "value": []})
                curve["step"].append(step)
                curve["value"].append(
                    float(f"{total / count:.5g}") if math.isfinite(total) else None
                )
        self._pending.clear()
        return self.curves

    def results(self) -> dict[str, Any]:
        others = dict(self.settle())
        loss = others.pop("loss")
        found = {"loss_curve": {"step": loss["step"], "loss": loss["value"]}}
        return found | ({"log": others} if others else {})
