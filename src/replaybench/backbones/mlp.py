"""Hidden layers of ReLUs. By default those of Buzzega et al. (arXiv 2004.07211), for MNIST."""

import itertools

from pydantic import PositiveInt
from torch import Tensor, nn

from replaybench.declare import About, BaseOptions
from replaybench.extend import Backbone

ABOUT = About("MLP")


class Options(BaseOptions):
    """The number and width of the hidden layers."""

    width: PositiveInt = 100
    depth: PositiveInt = 2
    grey: bool = False
    """Read the mean of the three channels, as suits grey images."""


class MLP(Backbone):
    """A multilayer perceptron on the flattened pixels, with Xavier's initial weights."""

    def __init__(self, side: int, options: Options):
        super().__init__()
        self.dimension, self.grey, self.layers = options.width, options.grey, nn.Sequential()
        sizes = [side**2 * (1 if options.grey else 3), *[options.width] * options.depth]
        for before, after in itertools.pairwise(sizes):
            self.layers.extend([layer := nn.Linear(before, after), nn.ReLU()])
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Return features [n, width] for images [n, 3, side, side]."""
        return self.layers((sum(x.unbind(1), x.new_zeros(())) / 3 if self.grey else x).flatten(1))
