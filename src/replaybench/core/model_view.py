"""What a selector may ask of the model being trained. Nothing here changes that model."""

import copy
import math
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
        """Return each sample's cross-entropy `[n]` among its competing classes."""
        masked = logits.masked_fill(~self.classes, -1e9)
        return functional.cross_entropy(masked, self.y, reduction="none")


@dataclass(frozen=True)
class ModelView:
    """A selector's read-only access to the model and to the training images."""

    _unsaved = True  # checkpoints leave it out
    present: Callable[[], Classifier]
    """Returns the model, which the method may replace."""
    images: Inputs
    settings: Settings
    competing: Callable[[np.ndarray], np.ndarray]
    """`Method.competing`."""
    observed: Callable[[], Any]
    """`Method.observed`."""
    encoded: np.ndarray | None
    """The frozen encoder's features, a row per training image."""

    @property
    def model(self) -> Classifier:
        """The model being trained."""
        return self.present()

    def proxy(self, kernels: bool = False) -> Classifier:
        """Return a copy of the model in eval mode, through which any derivative can be taken.

        It runs on PyTorch's own operators. With `kernels`, it keeps our CPU kernels if they have
        second derivatives, which rules out `vmap`.
        """
        model = copy.deepcopy(self.model).eval().requires_grad_(True)
        if not (kernels and model.backbone.second_derivatives):
            model.backbone.use_kernels(False)
        model.backbone.meter, model.watcher = Meter(), None
        return model

    def load(self, batch: Batch) -> Chunk:
        """Load a batch onto the device, unaugmented."""
        arrays = batch.ids, batch.labels, self.competing(batch.labels)
        ids, labels, classes = (upload(array, self.images.device) for array in arrays)
        return Chunk(self.images.gather(ids), labels, classes)

    def chunks(self, batch: Batch) -> Iterator[tuple[np.ndarray, Chunk]]:
        """Yield a batch in small pieces, each with its row numbers in the batch.

        A piece is shuffled and of one task, as in training: a model that normalises by the batch
        would misread a piece that held a single class.
        """
        size = self.images.chunk
        if self.model.backbone.batch_statistics:
            size = self.settings.batch_size
        order = generator(self.settings.seed, "selection order").permutation(len(batch))
        tasks = self.competing(batch.labels[order]).argmax(1)
        for task in np.unique(tasks):
            of_task = order[tasks == task]
            for rows in np.array_split(of_task, math.ceil(len(of_task) / size)):
                yield rows, self.load(batch[rows])

    def embed(self, batch: Batch) -> np.ndarray:
        """Return a batch's features `[n, d]`, each as if its image had been forwarded alone."""
        apart = self.model.backbone.batch_statistics
        features = np.empty((len(batch), self.model.backbone.dimension))
        with self.observed():
            for rows, chunk in self.chunks(batch):
                sizes = [1] * len(rows) if apart else None
                features[rows] = self.model.features(chunk.x, sizes).cpu().numpy()
        return features

    def head_terms(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the factors of each sample's gradient at a linear head.

        Returns:
            The head's inputs with a 1 appended, `[n, d + 1]`; the logits `[n, classes]`; and the
                loss's gradient at the logits, `[n, classes]`. A sample's gradient is the outer
                product of the first and the last.
        """
        inputs = np.ones((len(batch), self.model.backbone.dimension + 1))
        logits, errors = np.empty((2, len(batch), self.model.head.out_features))
        with self.observed():
            for rows, chunk in self.chunks(batch):
                features = self.model.features(chunk.x)
                scores = self.model.head(features)
                probabilities = scores.masked_fill(~chunk.classes, -torch.inf).softmax(1)
                inputs[rows, :-1] = features.cpu().numpy()
                logits[rows] = scores.cpu().numpy()
                errors[rows] = probabilities.cpu().numpy()
        errors[np.arange(len(batch)), batch.labels] -= 1
        return inputs, logits, errors
