"""ResNets for small images: a 3x3 stem and no max-pool.

On a CPU, consecutive layers that no method has modified run as one call into the C kernels (a
*chain*, see `kernels/chain.py`). Any other layer is called as in plain PyTorch.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone
from replaybench.models.kernels.chain import Layer, run_chain
from replaybench.models.kernels.eligibility import (
    is_unmodified,
    register_layers,
    supports_convolution,
    supports_input,
    supports_norm,
    torch_is_unmodified,
)
from replaybench.settings.sizes import ResNetSize


class ConvNorm(nn.Module):
    """A convolution, BatchNorm, an optional shortcut, and optionally a ReLU."""

    compiled = False

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, relu: bool = True):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = relu

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """Return relu(norm(conv(x)) + shortcut)."""
        layers = _as_chain([self], x)
        if layers and shortcut is None:
            return run_chain(x, layers, [len(x)])
        if layers:
            y = run_chain(x, [layers[0]._replace(relu=False)], [len(x)])
        else:
            y = self._normalise(self.conv(x))
        if shortcut is not None:
            y += shortcut
        return y.relu_() if self.relu else y

    def _normalise(self, y: Tensor) -> Tensor:
        if y.is_cuda and y.requires_grad and _uses_running_statistics(self.norm, y):
            return by_running_statistics(self.norm, y)
        return self.norm(y)

    def add_to_chain(self, layers: list[Layer], source: int, shortcut: int | None = None) -> bool:
        """Append this layer to a chain, and return whether the CPU kernels can run it."""
        conv, norm = self.conv, self.norm
        if not (self.compiled and _is_unmodified(conv, nn.Conv2d) and supports_convolution(conv)):
            return False
        layers.append(Layer(conv, norm, self.relu, source, shortcut))
        return supports_norm(norm, conv.weight.shape[0], running=True)


def _is_unmodified(module: nn.Module, *kinds: type) -> bool:
    return type(module) in kinds and is_unmodified(module)


def _uses_running_statistics(norm: nn.Module, y: Tensor) -> bool:
    usual = not norm.training and y.dtype == torch.float32 and torch_is_unmodified()
    return usual and supports_norm(norm, y.shape[1], running=True)


def by_running_statistics(norm: Any, y: Tensor) -> Tensor:
    """Apply a BatchNorm in eval mode, as a scale and a shift.

    On a GPU, the layer's own backward pass would convert the memory format twice.
    """
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)
    return torch.addcmul(shift[:, None, None], y, scale[:, None, None])


class Block(nn.Module):
    """A residual block of two 3x3 convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = ConvNorm(inputs, outputs, 1, stride, relu=False) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        """Return the block's output, [n, outputs, height / stride, width / stride]."""
        if layers := _as_chain([self], x):
            return run_chain(x, layers, [len(x)])
        if not isinstance(self.second, ConvNorm):
            raise ReplaybenchError(
                "a ResNet block's `second` also adds the shortcut, so it cannot be replaced by a "
                f"{type(self.second).__name__}. Replace its `conv` or `norm`, or the whole block."
            )
        shortcut = x if self.shortcut is None else self.shortcut(x)
        return self.second(self.first(x), shortcut)

    def add_to_chain(self, layers: list[Layer], source: int) -> bool:
        """Append this block to a chain, and return whether the CPU kernels can run it."""
        first, second, projection = self.first, self.second, self.shortcut
        shortcut = source
        if projection is not None:
            if not _is_unmodified(projection, ConvNorm):
                return False
            if not projection.add_to_chain(layers, source):
                return False
            shortcut = len(layers)
        return (
            _is_unmodified(first, ConvNorm)
            and _is_unmodified(second, ConvNorm)
            and first.add_to_chain(layers, source)
            and second.add_to_chain(layers, len(layers), shortcut)
        )


class ResNet(Backbone):
    """A ResNet from images [n, 3, side, side] to features [n, `dimension`].

    `size.window` is the side of the final average pool, which is global if None. The reduced
    network's is 4, so larger images give it more features: 160 at 32 px, 640 at 84.
    """

    executions = ("eager", "compiled", "captured")
    strides: tuple[int, ...] = (1, 2, 2, 2)  # of each stage

    def __init__(self, size: ResNetSize, side: int):
        super().__init__()
        width, window, depth = size
        self.stage_widths = tuple(width * 2**stage for stage in range(len(self.strides)))
        self.stem = ConvNorm(3, width, 3, 1)
        self.blocks = nn.ModuleList()
        inputs = width
        for outputs, stride in zip(self.stage_widths, self.strides, strict=True):
            self.blocks.append(Block(inputs, outputs, stride))
            self.blocks.extend(Block(outputs, outputs, 1) for _ in range(depth - 1))
            inputs = outputs
            side = math.ceil(side / stride)
        self.window = min(window or side, side)
        self.dimension = inputs * (side // self.window) ** 2

    def forward(
        self, x: Tensor, sizes: Sequence[int] | None = None, stages: bool = False
    ) -> Tensor | tuple[Tensor, ...]:
        """Return features [n, dimension] or, with `stages`, the feature map of each stage.

        `sizes` cuts the batch into groups, each of which has its own BatchNorm statistics.
        """
        sizes = sizes or [len(x)]
        modules = [self.stem, *self.blocks]
        if not stages:
            return functional.avg_pool2d(run_layers(modules, x, sizes), self.window).flatten(1)
        depth = len(self.blocks) // len(self.stage_widths)
        maps, start = [], 0
        for end in range(1 + depth, len(modules) + 1, depth):
            x = run_layers(modules[start:end], x, sizes)
            maps.append(x)
            start = end
        return tuple(maps)


def run_layers(modules: Sequence[nn.Module], x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Apply the modules in order, as if each group of `sizes` images were forwarded alone."""
    if layers := _as_chain(modules, x):
        return run_chain(x, layers, sizes)
    if len(sizes) > 1:
        return torch.cat([run_layers(modules, group, [len(group)]) for group in x.split(sizes)])
    for module in modules:
        x = module(x)
    return x


def _as_chain(modules: Sequence[Any], x: Tensor) -> list[Layer] | None:
    """Return the modules' layers, or None unless the CPU kernels can run them all on x."""
    layers: list[Layer] = []
    for module in modules:
        if not _is_unmodified(module, ConvNorm, Block):
            return None
        if not module.add_to_chain(layers, len(layers)):
            return None
    return layers if supports_input(x) else None


register_layers(ConvNorm, Block, ResNet)
