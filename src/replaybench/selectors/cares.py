"""CARES (arXiv 2610.32799): cover each class in a frozen encoder's space, without the learner."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.staged import Staged
from replaybench.declare import About, BaseOptions, OnlyIf
from replaybench.plugins.declarations import POOLED
from replaybench.selectors import coverage

ABOUT = About(
    "CARES",
    fixed=POOLED,
    staged=True,
    pool=2,
    needs_features=True,
    wording={"per_class": "per-class selection", "density": "density weighting"},
)


class Options(BaseOptions):
    """CARES's hyperparameters, and the switches of its ablations."""

    gamma: float = Field(default=0.4, gt=0, lt=1, title="Gamma")
    """The target coverage, which sets the size of a neighbourhood."""
    distance: Annotated[Literal["euclidean", "cosine"], OnlyIf(density=True)] = "euclidean"
    per_class: bool = True
    density: bool = True


class CARES(Staged):
    """Selection by density-weighted facility location, on a frozen encoder's features."""

    options: Options

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return the rows that best cover the batch's stored features."""
        assert self.model_view.encoded is not None
        own, features = self.options, self.model_view.encoded[batch.ids]
        labels = batch.labels if own.per_class else np.zeros_like(batch.labels)
        return coverage.select(
            features, labels, count, own.gamma, density=own.density, distance=own.distance
        )
