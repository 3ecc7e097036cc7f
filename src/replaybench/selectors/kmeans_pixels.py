"""k-means++ seeding on raw pixels: the "k-means features" of the OCS code."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.inputs import Images
from replaybench.core.staged import Staged
from replaybench.selectors.kmeans import seeding
from replaybench.spec.declare import About

ABOUT = About("k-means features", staged=True, pool=2, needs_images=True)


class KMeansPixels(Staged):
    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        assert isinstance(self.model_view.images, Images)
        pixels = self.model_view.images.pixels[batch.ids].flatten(1).cpu().numpy()
        return seeding(pixels.astype(np.float64), count, self.rng)
