"""CARES (arXiv 2610.32799): cover each class in a frozen encoder's space, without the learner."""

from typing import Literal

import numpy as np
from pydantic import Field

from replaybench.batches import Batch
from replaybench.memory import coverage
from replaybench.memory.buffer import Buffer
from replaybench.memory.staged import Staged
from replaybench.plan.declare import POOLED, About, BaseOptions

ABOUT = About("CARES", fixed=POOLED, staged=True, pool=2, needs_features=True)


class Options(BaseOptions):
    gamma: float = Field(default=0.4, gt=0, lt=1)
    distance: Literal["euclidean", "cosine"] = "euclidean"
    per_class: bool = True
    density: bool = True


class CARES(Staged):
    options: Options

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        assert self.learner.encoded is not None
        own, features = self.options, self.learner.encoded[batch.ids]
        labels = batch.labels * own.per_class
        return coverage.select(features, labels, count, own.gamma, own.density, own.distance)
