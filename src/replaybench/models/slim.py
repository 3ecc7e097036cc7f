"""The "ResNet-18" of OCS and BCSR: one convolution per block, dropout, and batch statistics.

`sizes`, throughout, cuts a batch into groups, each of which is normalised by its own statistics.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.errors import ReplaybenchError
from replaybench.models.backbone import Backbone
from replaybench.models.kernels.convolution import convolve
from replaybench.models.kernels.dropout import KEEP, THRESHOLD, norm_drop
from replaybench.models.kernels.eligibility import (
    all_layers_unmodified,
    is_unmodified,
    register_layers,
    supports_convolution,
    supports_input,
    supports_norm,
)


@dataclass
class DropoutSeeds:
    """A counter that seeds each dropout mask, and that a model shares with its copies."""

    seed: int

    def __deepcopy__(self, memo: Any) -> "DropoutSeeds":
        return self

    def draw(self, like: Tensor) -> Tensor:
        """Return uniform int16 values in the shape of `like`, a channels-last feature map."""
        in_backward_pass = torch._C._current_graph_task_id() != -1
        if in_backward_pass:
            raise ReplaybenchError(
                "slim_resnet cannot be checkpointed in training, since its dropout masks would be "
                "drawn anew. Call it without torch.utils.checkpoint."
            )
        self.seed += 1
        if like.is_cuda:
            rng = torch.Generator(like.device).manual_seed(self.seed)
            return torch.empty_like(like, dtype=torch.int16).random_(-(2**15), 2**15, generator=rng)
        # Faster than torch's generator. Each 64-bit word gives four values.
        words = np.random.SFC64(self.seed).random_raw(math.ceil(like.numel() / 4))
        draws = torch.from_numpy(words.view(np.int16)[: like.numel()])
        return draws.view(like.movedim(1, -1).shape).movedim(-1, 1)


class Conv(nn.Conv2d):
    """A square convolution without bias, which can run on the CPU kernels."""

    compiled = False

    def __init__(self, inputs: int, outputs: int, size: int, stride: int):
        super().__init__(inputs, outputs, size, stride, padding=size // 2, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve a feature map, [n, inputs, height, width]."""
        wanted = self.compiled and is_unmodified(self)
        if wanted and supports_input(input) and supports_convolution(self):
            return convolve(input, self.weight, self.stride[0])
        return super().forward(input)


class NormDrop(nn.Module):
    """ReLU, BatchNorm and dropout; or, without `dropout_seeds`, BatchNorm alone."""

    compiled = False

    def __init__(self, channels: int, dropout_seeds: DropoutSeeds | None):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, track_running_stats=False)
        self.dropout_seeds = dropout_seeds

    def forward(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        """Normalise x by the statistics of the batch or of each group, in eval mode too."""
        sizes = sizes or [len(x)]
        draws = self.dropout_seeds.draw(x) if self.dropout_seeds and self.training else None
        if x.dtype == torch.float32:
            standard_norm = supports_norm(self.norm, x.shape[1], running=False)
        else:
            standard_norm = is_unmodified(self.norm)
        if self.compiled and standard_norm and supports_input(x):
            return norm_drop(x, self.norm, sizes, draws, relu=bool(self.dropout_seeds))
        if self.dropout_seeds:
            x = x.relu_()
        if len(sizes) == len(x) and standard_norm:  # each image is a group
            y = functional.group_norm(x, x.shape[1], self.norm.weight, self.norm.bias)
        elif len(sizes) == 1:
            y = self.norm(x)
        else:
            y = torch.cat([self.norm(group) for group in x.split(sizes)])
        return y if draws is None else y * (draws >= THRESHOLD).to(y.dtype).div_(KEEP)


class Block(nn.Module):
    """A residual block with one 3x3 convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int, dropout_seeds: DropoutSeeds):
        super().__init__()
        self.conv = Conv(inputs, outputs, 3, stride)
        self.shortcut = Conv(inputs, outputs, 1, stride) if stride != 1 else nn.Identity()
        self.first = NormDrop(outputs, dropout_seeds)
        self.second = NormDrop(outputs, dropout_seeds)

    def forward(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        """Return the block's output, [n, outputs, height / stride, width / stride]."""
        residual = _call(self.first, self.conv(x), sizes)
        return _call(self.second, residual + self.shortcut(x), sizes)


class SlimResNet(Backbone):
    """A slim ResNet from images [n, 3, side, side] to features [n, 160]."""

    dimension = 160
    batch_statistics = True
    second_derivatives = True
    executions = ("eager", "compiled")  # a CUDA graph would fix the dropout masks

    def __init__(self, dropout_seeds: DropoutSeeds):
        super().__init__()
        self.stem = Conv(3, 20, 3, 1)
        self.norm = NormDrop(20, None)
        self.blocks = nn.ModuleList(Block(20, 20, 1, dropout_seeds) for _ in range(2))
        for width in (40, 80, 160):
            self.blocks.append(Block(width // 2, width, 2, dropout_seeds))
            self.blocks.append(Block(width, width, 1, dropout_seeds))

    def forward(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        """Return features [n, 160], as if each group of `sizes` images were forwarded alone."""
        if sizes and not all_layers_unmodified(self.children()):
            return torch.cat([self.forward(group) for group in x.split(sizes)])
        x = _call(self.norm, self.stem(x), sizes).relu_()
        for block in self.blocks:
            x = _call(block, x, sizes)
        return x.mean((2, 3))


def _call(module: nn.Module, x: Tensor, sizes: Sequence[int] | None) -> Tensor:
    """Pass `sizes` only if there are groups, since a layer that a method put in takes x alone."""
    return module(x, sizes) if sizes else module(x)


register_layers(Conv, NormDrop, Block, SlimResNet)
