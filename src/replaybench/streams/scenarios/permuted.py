"""Every task has all the images, with their pixels in a random order of its own."""

import numpy as np

from replaybench.declare import SEGMENTS, About
from replaybench.settings.stream import REPEATS
from replaybench.streams.scenarios.timed import Timed

ABOUT = About(
    "permuted pixels",
    {"tasks": 20},
    provides=(SEGMENTS, REPEATS),
    tiny={"tasks": 3},
)


class Permuted(Timed):
    """The tasks of Permuted MNIST, for any dataset."""

    def pixel_sources(self, side: int) -> np.ndarray:
        """Draw the next task's permutation of the pixels, [side * side]."""
        return self.rng.permutation(side**2)
