"""The CIFAR ResNet-32 of He et al. (arXiv 1512.03385), which iCaRL, BiC and PyCIL use.

It has three stages of five blocks, and 64 features. Its shortcuts have no weights.
"""

from torch import Tensor, nn
from torch.nn import functional

from replaybench.declare import About, BaseOptions
from replaybench.extend import Backbone

ABOUT = About("ResNet-32")


def conv_norm(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    """Build a 3x3 convolution with He's initial weights, and its BatchNorm."""
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return [conv, nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """A residual block. Where it widens, the shortcut skips pixels and gains channels of zeros."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.stride, self.added = outputs // inputs, outputs - inputs
        self.layers = nn.Sequential(
            *conv_norm(inputs, outputs, self.stride), nn.ReLU(), *conv_norm(outputs, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return relu(layers(x) + shortcut)."""
        shortcut = x
        if self.added:
            skipped = x[:, :, :: self.stride, :: self.stride]
            shortcut = functional.pad(skipped, (0, 0, 0, 0, 0, self.added))
        return (self.layers(x) + shortcut).relu()


class ResNet32(Backbone):
    """A stem and fifteen residual blocks, of 16, 32 and 64 channels."""

    def __init__(self, side: int, options: BaseOptions):
        super().__init__()
        self.dimension = 16
        self.layers = nn.Sequential(*conv_norm(3, 16), nn.ReLU())
        for width in [16] * 5 + [32] * 5 + [64] * 5:
            self.layers.append(Block(self.dimension, width))
            self.dimension = width

    def forward(self, x: Tensor) -> Tensor:
        """Return features [n, 64] for images [n, 3, side, side]."""
        return self.layers(x).mean((2, 3))
