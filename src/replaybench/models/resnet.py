"""ResNets for small images: a 3x3 stem and no max-pool."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.backbone import Backbone
from replaybench.models.kernels.fused import conv_norm
from replaybench.models.kernels.untouched import (
    is_plain_call,
    is_plain_convolution,
    is_plain_norm,
    is_stock,
    is_stock_torch,
    stock,
)
from replaybench.spec.sizes import ResNetSize


class ConvNorm(nn.Module):
    """relu(BN(conv x) + shortcut), where each run of `sizes` images has its own statistics."""

    compiled = False

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, relu: bool = True):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = relu

    def forward(self, x: Tensor, sizes: Sequence[int], shortcut: Tensor | None = None) -> Tensor:
        conv, norm = self.conv, self.norm
        if self.compiled and type(conv) is nn.Conv2d and is_stock(conv) and is_plain_call(x):
            if is_plain_convolution(conv) and is_plain_norm(norm, len(conv.weight), running=True):
                return conv_norm(x, conv, norm, shortcut, self.relu, sizes)
        y = self.conv(x)
        if y.is_cuda and y.requires_grad and _is_fixed(norm, y):
            y = by_running_statistics(norm, y)
        else:
            y = norm(y) if len(sizes) == 1 else torch.cat([*map(norm, y.split(sizes))])
        if shortcut is not None:
            y += shortcut
        return y.relu_() if self.relu else y


def _is_fixed(norm: nn.Module, y: Tensor) -> bool:
    usual = not norm.training and y.dtype == torch.float32 and is_stock_torch()
    return usual and is_plain_norm(norm, y.shape[1], running=True)


def by_running_statistics(norm: Any, y: Tensor) -> Tensor:
    """As `norm` in eval mode, whose own backward pass on a GPU changes the layout twice."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)
    return torch.addcmul(shift[:, None, None], y, scale[:, None, None])


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = ConvNorm(inputs, outputs, 1, stride, relu=False) if reshapes else None

    def forward(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        shortcut = x if self.shortcut is None else self.shortcut(x, sizes)
        return self.second(self.first(x, sizes), sizes, shortcut)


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
        sizes, maps = sizes or [len(x)], []
        x = self.stem(x, sizes)
        for number, block in enumerate(self.blocks, 1):
            x = block(x, sizes)
            if stages and number % (len(self.blocks) // len(self.stage_widths)) == 0:
                maps.append(x)
        if stages:
            return tuple(maps)
        return functional.avg_pool2d(x, self.window).flatten(1)


stock(ConvNorm, Block, ResNet)
