from torch import nn

from replaybench.declare import About, BaseOptions
from replaybench.extend import Backbone

ABOUT = About("MLP")


class Options(BaseOptions):
    width: int = 8


class MLP(Backbone):
    def __init__(self, side, options):
        super().__init__()
        self.dimension = options.width
        self.layers = nn.Sequential(
            nn.Linear(3 * side**2, options.width), nn.Tanh(), nn.Dropout(0.1)
        )

    def forward(self, x):
        return self.layers(x.flatten(1))
