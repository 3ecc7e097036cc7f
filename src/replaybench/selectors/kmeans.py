"""k-means++ seeding on the learner's features, with no k-means steps, as in the OCS code."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.staged import Staged
from replaybench.declare import About

ABOUT = About("k-means embedding", staged=True, pool=2)


def seeding(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` rows of `vectors` [n, d], chosen by k-means++ seeding.

    Each is drawn in proportion to its squared distance from the nearest earlier one.
    """
    lengths, chosen = np.square(vectors).sum(1), list[int]()
    nearest, unused = np.full(len(vectors), np.inf), np.ones(len(vectors))
    while len(chosen) < count:
        odds = nearest * unused if chosen else unused
        odds = odds if odds.any() else unused
        chosen.append(pick := int(rng.choice(len(vectors), p=odds / odds.sum())))
        unused[pick] = 0
        squared = lengths + lengths[pick] - 2 * (vectors @ vectors[pick])
        nearest = np.minimum(nearest, np.where(squared > 1e-12 * lengths, squared, 0))
    return np.array(chosen, np.int64)


class KMeans(Staged):
    """Selection of samples that are spread out in the model's feature space."""

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return the rows that k-means++ seeding picks among the features."""
        return seeding(self.model_view.embed(batch), count, self.rng)
