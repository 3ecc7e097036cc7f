"""The L1 norm of the loss's gradient at the first task's features, and at its rows of the head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.batches import Examples
from replaybench.core.probe import Probe, View
from replaybench.declare import About

ABOUT = About("gradient norm")


class GradientNorm(Probe):
    """Measures how hard each step pushes on the first task's classes."""

    executions = ("eager", "compiled")  # a replayed graph calls no Python

    def __init__(self, view: View):
        super().__init__(view)
        self.features: list[float | None] = []
        self.head: list[float | None] = []
        self.tasks: list[int] = []
        self._classes = int((view.stream.class_tasks == 0).sum())
        self._norms: list[Tensor] = []

    def before_step(self) -> None:
        """Hook the features of every batch that the step forwards."""
        self.view.method.model.watcher = self._watch

    def _watch(self, batch: Examples, features: Tensor) -> None:
        def note(gradient: Tensor | None) -> None:
            if gradient is not None:  # the loss may not use a batch that it forwarded
                self._norms.append(gradient[batch.y < self._classes].abs().sum(1))

        if features.requires_grad:
            features.register_hook(note)

    def after_step(self, segment_steps: int) -> None:
        """Record the mean norms at the features and at the head's rows."""
        method = self.view.method
        method.model.watcher = None
        norms = torch.cat(self._norms) if self._norms else torch.zeros(0)
        self._norms.clear()
        rows = method.model.head.weight.grad
        self.features.append(_mean(norms))
        self.head.append(None if rows is None else _mean(rows[: self._classes].abs().sum(1)))
        self.tasks.append(method.segment.index)

    def result(self) -> dict[str, Any]:
        """Return both norms for each step, and each task's number of steps."""
        steps = np.bincount(self.tasks).tolist()
        return {"features": self.features, "head": self.head, "task_steps": steps}


def _mean(values: Tensor) -> float | None:
    return float(f"{values.mean():.4g}") if len(values) else None
