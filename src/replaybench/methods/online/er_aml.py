"""ER-AML: replay with asymmetric metric learning (Caccia et al., arXiv 2104.05025).

Incoming samples learn by contrast with a positive and a negative, the negative taken from the
classes of their own batch; replayed samples learn by cross-entropy. Where the paper and its code
differ we follow the code: replay ranks all classes at scale 10, SupCon contrasts each anchor with
every drawn item, and the first step is plain cross-entropy. Unlike the code, we forward no
fillers for anchors that lack a pair, and `batch_first` does fall back to the buffer.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from replaybench.core.batches import Batch, Examples
from replaybench.core.losses import cross_entropy
from replaybench.core.method import Method
from replaybench.declare import About, BaseOptions, OnlyIf, Settings
from replaybench.models.backbone import unit


def refuse(settings: Settings, classes: int) -> str | None:
    """Return an error message if the head predicts but would never be trained."""
    if not settings.replay_batch_size and settings.predictor == "head":
        return "er_aml trains its head only on replayed samples. Raise 'replay_batch_size'."
    return None


ABOUT = About(
    "ER-AML", defaults={"lr": 0.1, "head": "cosine"}, passes=12, refuse=refuse, colour="#009e73"
)


class Options(BaseOptions):
    """ER-AML's hyperparameters."""

    loss: Literal["supcon", "triplet"] = "supcon"
    negatives: Literal["incoming", "all"] = "incoming"
    """Draw negatives from the incoming batch's classes, or from all."""
    temperature: Annotated[float, OnlyIf(loss="supcon")] = Field(default=0.1, gt=0)
    margin: Annotated[float, OnlyIf(loss="triplet")] = Field(default=0.2, ge=0)
    batch_first: bool = False
    """Draw from the incoming batch, and from the buffer only if it has no candidate."""


def supcon_loss(anchors: Tensor, others: Tensor, same: Tensor, temperature: float) -> Tensor:
    """Return the supervised contrastive loss of V anchors against their drawn pairs.

    `anchors` [V, d] and `others` [2V, d] are unit vectors. `same` [V, 2V] marks equal labels.
    """
    similarity = anchors @ others.T / temperature
    losses = similarity.logsumexp(1) - (similarity * same).sum(1) / same.sum(1)
    return temperature / 0.07 * losses.mean()


def triplet_loss(anchors: Tensor, positives: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """Return twice the mean of max(0, |a - p| + margin - |a - n|), for unit vectors [V, d]."""
    near, far = (anchors - positives).norm(dim=1), (anchors - negatives).norm(dim=1)
    return 2 * (near - far + margin).relu().mean()


def draw_pairs(batch: Batch, pool: Batch, options: Options, rng: np.random.Generator) -> np.ndarray:
    """Draw a positive and a negative for each incoming sample that has both.

    The result [3, V] holds the rows of the anchors, positives and negatives in `pool`, which starts
    with `batch`.
    """
    allowed = np.isin(pool.labels, batch.labels) | (options.negatives == "all")

    def one_of(mask: np.ndarray) -> int:
        if options.batch_first and mask[: len(batch)].any():
            mask = mask[: len(batch)]
        rows = np.flatnonzero(mask)
        return rows[rng.integers(len(rows))]

    triples = []
    for anchor, (sample, label) in enumerate(zip(batch.ids, batch.labels, strict=True)):
        same = pool.labels == label
        positives, negatives = same & (pool.ids != sample), ~same & allowed
        if positives.any() and negatives.any():
            triples.append((anchor, one_of(positives), one_of(negatives)))
    return np.array(triples, np.int64).reshape(-1, 3).T


class ERAML(Method):
    """Metric learning on the incoming batch, and cross-entropy on replayed samples."""

    options: Options

    def setup(self) -> None:
        """Start the count of buffer images that serve as positives or negatives."""
        self.extra_images = 0

    def learn(self, batch: Batch) -> Tensor | None:
        """Draw pairs for the incoming samples and a replay batch, and take one step."""
        if len(self.buffer) == 0:
            return self.update(self.plain_loss, batch.plain())
        pool = batch + self.buffer.contents()
        triples = draw_pairs(batch, pool, self.options, self.rng)
        self.extra_images += int((np.unique(triples) >= len(batch)).sum())
        pairs = pool[triples[1:].ravel()]
        if self.options.loss == "triplet":
            pairs = pairs.plain()
        replay = self.buffer.draw(self.settings.replay_batch_size)
        return self.update(self.loss, batch, pairs, replay, triples[0])

    def loss(self, incoming: Examples, pairs: Examples, replay: Examples, kept: Tensor) -> Tensor:
        """Return CE(replay) plus the metric loss. `kept` [V] indexes the anchors in `incoming`."""
        new, paired, old = self.model.features_apart(incoming, pairs, replay)
        loss = cross_entropy(self.model.head(old), replay.y)
        if len(kept) == 0:
            return loss
        anchors, others = unit(new[kept]), unit(paired)
        if self.options.loss == "triplet":
            positives, negatives = others.chunk(2)
            return loss + triplet_loss(anchors, positives, negatives, self.options.margin)
        same = incoming.y[kept, None] == pairs.y
        return loss + supcon_loss(anchors, others, same, self.options.temperature)

    def nominal_passes(self, samples: int, evaluations: int) -> float:
        """Return the cost in forward passes. An anchor that is also in a pair counts once."""
        replayed = samples * self.settings.replay_batch_size / self.settings.batch_size
        return 3 * (samples + self.extra_images + replayed)
