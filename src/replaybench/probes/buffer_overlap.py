"""Buffer overfitting: each final item's largest cosine to a validation image of its class."""

from typing import Any

import numpy as np

from replaybench.plan.declare import About
from replaybench.probes.base import Probe

ABOUT = About("buffer overfitting")


class BufferOverlap(Probe):
    def result(self) -> dict[str, Any]:
        view, stream = self.view, self.view.stream
        items = view.method.buffer.contents()
        nearest = np.zeros(len(items))
        for label in np.unique(items.labels):
            own = items.labels == label
            stored = view.directions(view.train, items.ids[own])
            held = view.directions(view.held_out, stream.scored_ids[stream.scored_labels == label])
            nearest[own] = (stored @ held.T).amax(1).cpu().numpy()
        tasks = stream.class_tasks[items.labels]
        by_task = (nearest[tasks == task] for task in range(len(stream.task_starts)))
        return {"cosine": [float(values.mean()) if len(values) else None for values in by_task]}
