"""k-means++ seeding on raw pixels: the "k-means features" of the OCS code."""

import numpy as np

from replaybench.batches import Batch
from replaybench.engine.images import Images
from replaybench.memory.buffer import Buffer
from replaybench.memory.kmeans import seeding
from replaybench.memory.staged import Staged
from replaybench.plan.declare import About

ABOUT = About("k-means features", staged=True, pool=2, needs_images=True)


class KMeansPixels(Staged):
    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        assert isinstance(self.learner.images, Images)
        pixels = self.learner.images.pixels[batch.ids].flatten(1).cpu().numpy()
        return seeding(pixels.astype(np.float64), count, self.rng)
