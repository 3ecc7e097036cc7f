"""ResNets for small images: a 3x3 stem and no max-pool."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.backbone import Backbone
from replaybench.models.kernels.chain import Layer, run_chain
from replaybench.models.kernels.eligibility import (
    is_plain_call,
    is_plain_convolution,
    is_plain_norm,
    is_stock,
    is_stock_torch,
    stock,
)
from replaybench.settings.sizes import ResNetSize


class ConvNorm(nn.Module):
    """relu(BN(conv x) + shortcut), where each run of `sizes` images has its own statistics."""

    compiled = False

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, relu: bool = True):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = relu

    def forward(self, x: Tensor, sizes: Sequence[int], shortcut: Tensor | None = None) -> Tensor:
        if layers := _chain(x, self):
            if shortcut is None:
                return run_chain(x, layers, sizes)
            y = run_chain(x, [layers[0]._replace(relu=False)], sizes)
        else:
            y = self._by_pytorch(x, sizes)
        if shortcut is not None:
            y += shortcut
        return y.relu_() if self.relu else y

    def _by_pytorch(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        y, norm = self.conv(x), self.norm
        if y.is_cuda and y.requires_grad and _is_fixed(norm, y):
            return by_running_statistics(norm, y)
        return norm(y) if len(sizes) == 1 else torch.cat([*map(norm, y.split(sizes))])

    def add_to_chain(self, layers: list[Layer], source: int, shortcut: int | None = None) -> bool:
        """Append this layer to a chain for the CPU kernels, and return whether they can run it."""
        conv, norm = self.conv, self.norm
        if not (self.compiled and _is_stock(conv, nn.Conv2d) and is_plain_convolution(conv)):
            return False
        layers.append(Layer(conv, norm, self.relu, source, shortcut))
        return is_plain_norm(norm, conv.weight.shape[0], running=True)


def _chain(x: Tensor, module: "ConvNorm | Block") -> list[Layer] | None:
    """The module's layers, if the CPU kernels can run them all on x."""
    layers: list[Layer] = []
    usable = module.add_to_chain(layers, 0) and is_plain_call(x)
    return layers if usable else None


def _is_stock(module: nn.Module, kind: type) -> bool:
    return type(module) is kind and is_stock(module)


def _is_fixed(norm: nn.Module, y: Tensor) -> bool:
    usual = not norm.training and y.dtype == torch.float32 and is_stock_torch()
    return usual and is_plain_norm(norm, y.shape[1], running=True)


def by_running_statistics(norm: Any, y: Tensor) -> Tensor:
    """As `norm` in eval mode, whose own backward pass on a GPU changes the layout twice."""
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

    def forward(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        if layers := _chain(x, self):
            return run_chain(x, layers, sizes)
        shortcut = x if self.shortcut is None else self.shortcut(x, sizes)
        return self.second(self.first(x, sizes), sizes, shortcut)

    def add_to_chain(self, layers: list[Layer], source: int) -> bool:
        """Append this block to a chain for the CPU kernels, and return whether they can run it."""
        first, second, reshape, shortcut = self.first, self.second, self.shortcut, source
        if reshape is not None:
            if not (_is_stock(reshape, ConvNorm) and reshape.add_to_chain(layers, source)):
                return False
            shortcut = len(layers)
        return (
            _is_stock(first, ConvNorm)
            and _is_stock(second, ConvNorm)
            and first.add_to_chain(layers, source)
            and second.add_to_chain(layers, len(layers), shortcut)
        )


class ResNet(Backbone):
    """Images [n, 3, side, side] to features [n, `dimension`].

    The size's `window` is the side of the final average pool, which is global if None. The reduced
    network's is 4, so larger images give it more features: 160 at 32 px, 640 at 84.
    """

    executions = ("eager", "compiled", "captured")
    strides: tuple[int, ...] = (1, 2, 2, 2)  # of each stage

    def __init__(self, size: ResNetSize, side: int):
        super().__init__()
        width, window, depth = size
        self.stem = ConvNorm(3, width, 3, 1)
        blocks, inputs = [], width
        for stage, stride in enumerate(self.strides):
            outputs = width << stage
            blocks.append(Block(inputs, outputs, stride))
            blocks += [Block(outputs, outputs, 1) for _ in range(depth - 1)]
            inputs, side = outputs, -(-side // stride)
        self.blocks = nn.ModuleList(blocks)
        self.stage_widths = tuple(width << stage for stage in range(len(self.strides)))
        self.window = min(window or side, side)
        self.dimension = inputs * (side // self.window) ** 2

    def forward(
        self, x: Tensor, sizes: Sequence[int] | None = None, stages: bool = False
    ) -> Tensor | tuple[Tensor, ...]:
        sizes, depth = sizes or [len(x)], len(self.blocks) // len(self.stage_widths)
        modules = [self.stem, *self.blocks]
        if not stages:
            return functional.avg_pool2d(_in_turn(modules, x, sizes), self.window).flatten(1)
        maps, start = [], 0
        for end in range(1 + depth, len(modules) + 1, depth):
            x, start = _in_turn(modules[start:end], x, sizes), end
            maps.append(x)
        return tuple(maps)


def _in_turn(modules: Sequence[Any], x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Call these blocks in order; as one operation, if the CPU kernels can run them all."""
    layers: list[Layer] = []
    for module in modules:
        known = type(module) in (ConvNorm, Block) and is_stock(module)
        if not (known and module.add_to_chain(layers, len(layers))):
            break
    else:
        if is_plain_call(x):
            return run_chain(x, layers, sizes)
    for module in modules:
        x = module(x, sizes)
    return x


stock(ConvNorm, Block, ResNet)
