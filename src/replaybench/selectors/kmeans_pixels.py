"""k-means++ seeding on raw pixels: the "k-means features" of the OCS code."""

import numpy as np

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.core.inputs import Images
from replaybench.core.staged import Staged
from replaybench.declare import About, Settings
from replaybench.selectors.kmeans import seeding


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if the stream rearranges the stored pixels."""
    if s.scenario in ("permuted", "rotated"):
        return f"kmeans_pixels reads stored pixels, which are not {s.scenario}. Use kmeans."
    return None


ABOUT = About("k-means features", staged=True, pool=2, needs_images=True, refuse=refuse)


class KMeansPixels(Staged):
    """Selection of samples that are spread out in pixel space."""

    def choose(self, batch: Batch, count: int, buffer: Buffer | None) -> np.ndarray:
        """Return the rows that k-means++ seeding picks among the flattened images."""
        assert isinstance(self.model_view.images, Images)
        pixels = self.model_view.images.pixels[batch.ids].flatten(1).cpu().numpy()
        return seeding(pixels.astype(np.float64), count, self.rng)
