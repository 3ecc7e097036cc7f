"""A t-SNE embedding of the final model's features of held-out images."""

from typing import Any

import numpy as np
from pydantic import Field

from replaybench.core.probe import Probe, View
from replaybench.declare import About, BaseOptions
from replaybench.util.randomness import generator

ABOUT = About("t-SNE embedding")


class Options(BaseOptions):
    """The size and perplexity of the embedding."""

    images: int = Field(default=1000, ge=4)
    """The number of images, drawn at random from the tasks that the run met."""
    perplexity: float = Field(default=30, gt=0)
    """It is lowered to a third of the images, if those are few."""


class Embedding(Probe):
    """Records each image's point in the plane, with its class and its task."""

    def __init__(self, view: View):
        super().__init__(view)
        self.options = view.method.settings.of("embedding", Options)
        met = view.stream.task_starts < len(view.stream.ids)
        rows = np.flatnonzero(met[view.stream.scored_tasks])
        rng = generator(view.method.settings.seed, "embedding")
        self._rows = np.sort(rng.permutation(rows)[: self.options.images])
        self.points = np.zeros((len(self._rows), 2))

    def end_segment(self) -> None:
        """After the last segment, embed the images' features."""
        view = self.view
        if not view.method.segment.last:
            return
        from sklearn.manifold import TSNE  # slow to import

        ids = view.stream.scored_ids[self._rows]
        features = view.features(view.held_out, ids).float().cpu().numpy()
        if np.ptp(features, axis=0).any():  # t-SNE cannot place points that all coincide
            perplexity = min(self.options.perplexity, len(ids) / 3)
            self.points = TSNE(perplexity=perplexity, random_state=0).fit_transform(features)

    def result(self) -> dict[str, Any]:
        """Return the points [images, 2], with each one's class and task."""
        stream = self.view.stream
        return {
            "points": self.points.astype(float).round(2).tolist(),
            "class": stream.class_order[stream.scored_labels[self._rows]].tolist(),
            "task": stream.scored_tasks[self._rows].tolist(),
        }
