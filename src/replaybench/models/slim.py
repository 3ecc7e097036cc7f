"""The "ResNet-18" of OCS and BCSR: one convolution per block, dropout, batch statistics."""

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
from replaybench.models.kernels.dropout import KEEP, LEAST, norm_drop
from replaybench.models.kernels.eligibility import (
    is_plain_call,
    is_plain_convolution,
    is_plain_norm,
    is_stock,
    stock,
)


@dataclass
class DropoutSeeds:
    """Seeds each dropout mask. A model's copies share it, so one number is all their state."""

    seed: int

    def __deepcopy__(self, memo: Any) -> "DropoutSeeds":
        return self

    def draw(self, like: Tensor) -> Tensor:
        """Uniform int16 in the shape of a batch of images, channels last."""
        if torch._C._current_graph_task_id() != -1:
            raise ReplaybenchError(
                "slim_resnet cannot be checkpointed in training, since its dropout masks would be "
                "drawn anew. Call it without torch.utils.checkpoint."
            )
        self.seed += 1
        if like.is_cuda:
            rng = torch.Generator(like.device).manual_seed(self.seed)
            return torch.empty_like(like, dtype=torch.int16).random_(-(2**15), 2**15, generator=rng)
        bits = np.random.SFC64(self.seed).random_raw(-(-like.numel() // 4))  # faster than torch's
        draws = torch.from_numpy(bits.view(np.int16)[: like.numel()])
        return draws.view(like.movedim(1, -1).shape).movedim(-1, 1)


class Conv(nn.Conv2d):
    compiled = False

    def __init__(self, inputs: int, outputs: int, size: int, stride: int):
        super().__init__(inputs, outputs, size, stride, padding=size // 2, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if self.compiled and is_stock(self) and is_plain_call(input) and is_plain_convolution(self):
            return convolve(input, self.weight, self.stride[0])
        return super().forward(input)


class NormDrop(nn.Module):
    """ReLU, BatchNorm and dropout; without seeds for that, BatchNorm alone.

    Each run of `sizes` images has its own statistics, in eval mode too.
    """

    compiled = False

    def __init__(self, channels: int, dropout_seeds: DropoutSeeds | None):
        super().__init__()
        self.norm, self.dropout_seeds = (
            nn.BatchNorm2d(channels, track_running_stats=False),
            dropout_seeds,
        )

    def forward(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        draws = self.dropout_seeds.draw(x) if self.dropout_seeds and self.training else None
        plain = (
            is_plain_norm(self.norm, x.shape[1], running=False)
            if x.dtype == torch.float32
            else is_stock(self.norm)
        )
        if self.compiled and plain and is_plain_call(x):
            return norm_drop(x, self.norm, sizes, draws, relu=bool(self.dropout_seeds))
        x = x.relu_() if self.dropout_seeds else x
        if len(sizes) == len(x) and plain:
            y = functional.group_norm(x, x.shape[1], self.norm.weight, self.norm.bias)
        else:
            y = self.norm(x) if len(sizes) == 1 else torch.cat([*map(self.norm, x.split(sizes))])
        return y if draws is None else y * (draws >= LEAST).to(y.dtype).div_(KEEP)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout_seeds: DropoutSeeds):
        super().__init__()
        self.conv = Conv(inputs, outputs, 3, stride)
        self.shortcut = Conv(inputs, outputs, 1, stride) if stride != 1 else nn.Identity()
        self.first, self.second = NormDrop(outputs, dropout_seeds), NormDrop(outputs, dropout_seeds)

    def forward(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        u = self.first(self.conv(x), sizes)
        return self.second(u + self.shortcut(x), sizes)


class SlimResNet(Backbone):
    """Images [n, 3, side, side] to features [n, 160]."""

    dimension = 160
    batch_statistics = True
    second_derivatives = True
    executions = ("eager", "compiled")  # a graph would fix the dropout masks

    def __init__(self, dropout_seeds: DropoutSeeds):
        super().__init__()
        self.stem, self.norm = Conv(3, 20, 3, 1), NormDrop(20, None)
        blocks = [Block(20, 20, 1, dropout_seeds), Block(20, 20, 1, dropout_seeds)]
        for width in (40, 80, 160):
            blocks += [
                Block(width // 2, width, 2, dropout_seeds),
                Block(width, width, 1, dropout_seeds),
            ]
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        sizes = sizes or [len(x)]
        x = self.norm(self.stem(x), sizes).relu_()
        for block in self.blocks:
            x = block(x, sizes)
        return x.mean((2, 3))


stock(Conv, NormDrop, Block, SlimResNet)
