"""Buffer overfitting: each final item's largest cosine to a validation image of its class."""

from typing import Any

import numpy as np

from replaybench.core.probe import Probe
from replaybench.declare import About, Settings


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message unless the run holds out validation images."""
    if settings.split != "validation":
        return "the probe buffer_overlap needs held-out images. Add 'split: validation'."
    return None


ABOUT = About("buffer overfitting", refuse=refuse)


class BufferOverlap(Probe):
    """Measures how near the buffer's features lie to those of unseen images."""

    def result(self) -> dict[str, Any]:
        """Return, for each task, the mean of its buffer samples' largest cosines."""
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
