"""One-step drift: how far an update moves the unit features of earlier tasks' buffer items."""

from typing import Any

import numpy as np
import torch

from replaybench.core.inputs import upload
from replaybench.core.probe import Probe, View
from replaybench.declare import About, Settings


def work(settings: Settings, samples: float) -> float:
    """Estimate the probe's cost in forward passes: one over the buffer at each step."""
    return samples / settings.batch_size * settings.buffer


ABOUT = About("representation drift", work=work, metrics=("drift_task2",))


class Drift(Probe):
    """Measures the representation drift of old classes at every step."""

    def __init__(self, view: View):
        super().__init__(view)
        self.drift: list[float | None] = []
        self.tasks: list[int] = []
        self.slots = np.zeros(0, np.int64)
        self.ids = np.zeros(0, np.int64)
        self.before = torch.zeros(0)

    def before_step(self) -> None:
        """Get the features of earlier tasks' buffer samples.

        Within a task those samples can only leave the buffer, so the last step's features are
        reused.
        """
        method = self.view.method
        items = method.buffer.contents(before=method.segment.index)
        if self.tasks and self.tasks[-1] == method.segment.index and len(items):
            kept = upload(np.searchsorted(self.slots, items.slots), self.before.device)
            self.before = self.before[kept]
        elif len(items):
            self.before = self.view.directions(self.view.train, items.ids)
        self.slots, self.ids = items.slots, items.ids

    def after_step(self, segment_steps: int) -> None:
        """Record the mean distance that those features have moved."""
        drift = None
        if len(self.ids):
            after = self.view.directions(self.view.train, self.ids)
            drift, self.before = round(float((after - self.before).norm(dim=1).mean()), 5), after
        self.drift.append(drift)
        self.tasks.append(self.view.method.segment.index)

    def result(self) -> dict[str, Any]:
        """Return each step's drift, each task's number of steps, and the second task's mean."""
        pairs = zip(self.drift, self.tasks, strict=True)
        second = [drift for drift, task in pairs if task == 1 and drift is not None]
        return {
            "drift": self.drift,
            "task_steps": np.bincount(self.tasks).tolist(),
            "drift_task2": float(np.mean(second)) if second else None,
        }
