"""The curves of the training loss and of all that a method logs."""

import math
from typing import Any

import torch
from torch import Tensor

from replaybench.core.stepper import Stepper

POINTS = 100  # about, over a run's scheduled steps


class Curves:
    """Collects the mean of each logged value over stretches of a run's `steps`."""

    def __init__(self, stepper: Stepper, steps: int):
        self._stepper = stepper
        self._pending: list[tuple[str, int, Tensor]] = []  # a name, a step, and a sum and count
        self._stride = math.ceil(steps / POINTS)
        self.last = 0  # the step of the latest point
        self.curves: dict[str, dict[str, list[Any]]] = {"loss": {"step": [], "value": []}}

    def note(self, step: int, segment_ends: bool = False) -> None:
        """Add a point to each curve if one is due. This does not wait for the device."""
        # Steps in `end_segment` are on no schedule, so the stride grows if there are many.
        if segment_ends or step - self.last >= max(self._stride, step // POINTS):
            self.last = step
            for name, totals in self._stepper.logged.items():
                self._pending.append((name, step, totals.clone()))
                totals.zero_()

    def settle(self) -> dict[str, dict[str, list[Any]]]:
        """Read the new points back from the device, and return all curves by name."""
        sums = torch.stack([each[2] for each in self._pending]).tolist() if self._pending else []
        for (name, step, _), (total, count) in zip(self._pending, sums, strict=True):
            if count:
                curve = self.curves.setdefault(name, {"step": [], "value": []})
                curve["step"].append(step)
                mean = float(f"{total / count:.5g}") if math.isfinite(total) else None
                curve["value"].append(mean)
        self._pending.clear()
        return self.curves

    def results(self) -> dict[str, Any]:
        """Return the curves in the form that a record holds."""
        others = dict(self.settle())
        loss = others.pop("loss")
        found: dict[str, Any] = {"loss_curve": {"step": loss["step"], "loss": loss["value"]}}
        if others:
            found["log"] = others
        return found
