"""Every task has all the images, turned by a random angle of its own, up to half a turn."""

import numpy as np
from PIL import Image

from replaybench.declare import SEGMENTS, About
from replaybench.settings.stream import REPEATS
from replaybench.streams.scenarios.timed import Timed

ABOUT = About(
    "images turned anew for each task",
    {"tasks": 20},
    provides=(SEGMENTS, REPEATS),
    tiny={"tasks": 3},
)


class Rotated(Timed):
    def pixel_sources(self, side: int) -> np.ndarray:
        """By the nearest pixel, as torchvision turns an image by default."""
        places = Image.fromarray(np.arange(side**2, dtype=np.int32).reshape(side, side))
        return np.asarray(places.rotate(self.rng.uniform(0, 180), fillcolor=-1)).ravel()
