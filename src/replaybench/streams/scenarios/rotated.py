"""Every task has all the images, turned by a random angle of its own, up to half a turn."""

import numpy as np
from PIL import Image

from replaybench.declare import SEGMENTS, About
from replaybench.settings.stream import REPEATS
from replaybench.streams.scenarios.timed import Timed

ABOUT = About(
    "rotated images",
    {"tasks": 20},
    provides=(SEGMENTS, REPEATS),
    tiny={"tasks": 3},
)


class Rotated(Timed):
    """The tasks of Rotated MNIST, for any dataset."""

    def pixel_sources(self, side: int) -> np.ndarray:
        """Draw an angle, and return each pixel's nearest source, or -1 outside the image."""
        places = Image.fromarray(np.arange(side**2, dtype=np.int32).reshape(side, side))
        return np.asarray(places.rotate(self.rng.uniform(0, 180), fillcolor=-1)).ravel()
