"""Held-out features and head rows of the first two tasks, at four moments of the second.

The record keeps their projection onto the two principal components of all the moments together.
"""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from replaybench.core.probe import Probe, View
from replaybench.declare import About, BaseOptions
from replaybench.models.backbone import unit

ABOUT = About("second-task features")


class Options(BaseOptions):
    """When the probe looks, and at how many images."""

    steps: list[PositiveInt] = [1, 100, 400]
    """The steps of the second task after which it looks. The task's end is always added."""
    images: PositiveInt = 200
    """The number of images of each class."""


class Features(Probe):
    """Records how the second task moves the features and the class prototypes."""

    def __init__(self, view: View):
        super().__init__(view)
        self.options = view.method.settings.of("features", Options)
        stream = view.stream
        self._classes = int((stream.class_tasks < 2).sum())
        by_class = (np.flatnonzero(stream.scored_labels == c) for c in range(self._classes))
        self._rows = np.concatenate([rows[: self.options.images] for rows in by_class])
        self.steps: list[int] = []
        self.step = 0
        width = view.method.model.backbone.dimension
        self.vectors = np.zeros((0, len(self._rows) + self._classes, width), np.float32)

    def after_step(self, segment_steps: int) -> None:
        """Record the features and head rows, if this is one of the chosen steps."""
        self.step = segment_steps
        if segment_steps in self.options.steps:
            self._look()

    def end_segment(self) -> None:
        """Record them at the end of the task, unless that step is recorded already."""
        if self.step not in self.steps:
            self._look()

    def _look(self) -> None:
        view = self.view
        if view.method.segment.index == 1:
            samples = view.directions(view.held_out, view.stream.scored_ids[self._rows])
            rows = unit(view.method.model.head.weight.detach()[: self._classes])
            both = np.concatenate([samples.cpu().numpy(), rows.cpu().numpy()])
            self.vectors = np.concatenate([self.vectors, both[None]])
            self.steps.append(self.step)

    def result(self) -> dict[str, Any]:
        """Return the samples and prototypes of each moment, projected into one plane."""
        if not self.steps:
            return {"steps": []}
        centred = self.vectors.astype(float) - self.vectors.mean((0, 1))
        axes = np.linalg.svd(centred.reshape(-1, centred.shape[-1]), full_matrices=False).Vh[:2]
        points, stream = (centred @ axes.T).round(3), self.view.stream
        return {
            "steps": self.steps,
            "classes": stream.class_order[: self._classes].tolist(),
            "labels": stream.class_order[stream.scored_labels[self._rows]].tolist(),
            "samples": points[:, : len(self._rows)].tolist(),
            "prototypes": points[:, len(self._rows) :].tolist(),
        }
