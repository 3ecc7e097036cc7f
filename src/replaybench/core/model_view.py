"""What a selector may ask of the model being trained. Nothing here changes that model."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from replaybench.core.batches import Batch
from replaybench.core.inputs import Inputs, upload
from replaybench.models.backbone import Meter
from replaybench.models.classifier import Classifier
from replaybench.settings import Settings
from replaybench.util.randomness import generator


class Chunk(NamedTuple):
    """Unaugmented images [n, 3, side, side], labels [n] and the classes that compete [n, K]."""

    x: Tensor
    y: Tensor
    classes: Tensor

    def losses(self, logits: Tensor) -> Tensor:
        masked = logits.masked_fill(~self.classes, -1e9)
        return functional.cross_entropy(masked, self.y, reduction="none")


@dataclass(frozen=True)
class ModelView:
    _unsaved = True
    present: Callable[[], Classifier]
    images: Inputs
    settings: Settings
    competing: Callable[[np.ndarray], np.ndarray]
    observed: Callable[[], Any]
    encoded: np.ndarray | None
    """The frozen encoder's features, a row per training image."""

    @property
    def model(self) -> Classifier:
        return self.present()

    def proxy(self, kernels: bool = False) -> Classifier:
        """A copy in eval mode, on PyTorch's own operators, so that any derivative can be taken.

        With `kernels` it keeps any that have second derivatives, which rules out `vmap`.
        """
        model = copy.deepcopy(self.model).eval().requires_grad_(True)
        if not (kernels and model.backbone.second_derivatives):
            model.backbone.use_kernels(False)
        model.backbone.meter, model.watcher = Meter(), None
        return model

    def load(self, batch: Batch) -> Chunk:
        arrays = batch.ids, batch.labels, self.competing(batch.labels)
        ids, labels, classes = (upload(array, self.images.device) for array in arrays)
        return Chunk(self.images.gather(ids), labels, classes)

    def chunks(self, batch: Batch) -> Iterator[tuple[np.ndarray, Chunk]]:
        """Rows of `batch` in bounded pieces, each shuffled and of one task, as in training.

        A model with batch statistics would misread a piece that held a single class.
        """
        size = (
            self.settings.batch_size if self.model.backbone.batch_statistics else self.images.chunk
        )
        order = generator(self.settings.seed, "selection order").permutation(len(batch))
        tasks = self.competing(batch.labels[order]).argmax(1)
        for own in (order[tasks == task] for task in np.unique(tasks)):
            for rows in np.array_split(own, -(-len(own) // size)):
                yield rows, self.load(batch[rows])

    def embed(self, batch: Batch) -> np.ndarray:
        """Features [n, d], each as if its image had been forwarded alone."""
        apart = self.model.backbone.batch_statistics
        features = np.empty((len(batch), self.model.backbone.dimension))
        with self.observed():
            for rows, chunk in self.chunks(batch):
                sizes = [1] * len(rows) if apart else None
                features[rows] = self.model.features(chunk.x, sizes).cpu().numpy()
        return features

    def head_terms(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The linear head's inputs with a 1 appended, its logits, and the loss's gradient at them.

        A sample's gradient at the head is the outer product of the first and the last.
        """
        inputs = np.ones((len(batch), self.model.backbone.dimension + 1))
        logits, errors = np.empty((2, len(batch), self.model.head.out_features))
        with self.observed():
            for rows, chunk in self.chunks(batch):
                z = self.model.head(features := self.model.features(chunk.x))
                odds = z.masked_fill(~chunk.classes, -torch.inf).softmax(1)
                inputs[rows, :-1], logits[rows], errors[rows] = (
                    t.cpu().numpy() for t in (features, z, odds)
                )
        errors[np.arange(len(batch)), batch.labels] -= 1
        return inputs, logits, errors
