"""ReLU, batch normalisation without running statistics, and dropout, as one operation.

It can be differentiated twice.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.native import CHANNELS_LAST, address

KEEP = 0.8
"""The probability that dropout keeps an element."""
THRESHOLD = round(2**16 * (1 - KEEP)) - 2**15
"""An element is kept if its uniform int16 draw is at least this."""


def norm_drop(
    x: Tensor, norm: nn.BatchNorm2d, sizes: Sequence[int], draws: Tensor | None, relu: bool
) -> Tensor:
    """Return dropout(norm(relu(x))), or with `relu` false, dropout(norm(x)).

    Args:
        x: A float32 feature map, [n, channels, height, width].
        norm: Gives the gain, the bias and eps.
        sizes: Cuts the batch into groups, each of which has its own statistics.
        draws: Uniform int16 values in the shape of x, or None for no dropout.
        relu: Whether a ReLU comes first.
    """
    wrong_draws = draws is not None and (draws.shape, draws.dtype) != (x.shape, torch.int16)
    if sum(sizes) != len(x) or x.shape[1] != len(norm.weight) or wrong_draws:
        raise ValueError(f"cannot normalise {tuple(x.shape)} in groups of {sizes}")
    draws = None if draws is None else draws.contiguous(memory_format=CHANNELS_LAST)
    mean, variance = x.new_empty(2, len(sizes), x.shape[1])
    layer = _Layer(sizes, relu, draws, norm.eps, mean, variance)
    return _NormDrop.apply(x.contiguous(memory_format=CHANNELS_LAST), norm.weight, norm.bias, layer)


class _Layer(NamedTuple):
    """What the passes share. The forward pass fills `mean` and `variance`, [groups, channels]."""

    sizes: Sequence[int]
    relu: bool
    draws: Tensor | None
    eps: float
    mean: Tensor
    variance: Tensor

    def groups(self, x: Tensor, gain: Tensor) -> Iterator[tuple[tuple[Any, ...], int]]:
        """Yield, for each group, the arguments that every kernel starts with, and its offset."""
        _, channels, height, width = x.shape
        start = 0
        for group, size in enumerate(self.sizes):
            rows = size * height * width
            inputs = rows, channels, address(x, start), self.relu
            dropout = address(self.draws, start), THRESHOLD, 1 / KEEP
            mean = address(self.mean, group * channels)
            variance = address(self.variance, group * channels)
            yield (*inputs, *dropout, mean, variance, address(gain), self.eps), start
            start += rows * channels


class _NormDrop(torch.autograd.Function):
    """The layer. Its backward pass is `_Gradients`, so that it can be differentiated too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, layer: _Layer) -> Tensor:
        ctx.save_for_backward(x, gain)
        ctx.layer = layer
        y = torch.empty_like(x)
        for group, start in layer.groups(x, gain):
            threaded(x.shape[1]).drop_forward(*group, address(bias), address(y, start))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dy = dy.contiguous(memory_format=CHANNELS_LAST)
        return *_Gradients.apply(*ctx.saved_tensors, dy, ctx.layer), None


class _Gradients(torch.autograd.Function):
    """The layer's backward pass, as an operation from (x, gain, dy) to (dx, dgain, dbias)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, dy: Tensor, layer: _Layer) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, gain, dy)
        ctx.layer = layer
        dx, dgain, dbias = torch.empty_like(x), torch.zeros_like(gain), torch.zeros_like(gain)
        for group, start in layer.groups(x, gain):
            threaded(x.shape[1]).drop_backward(
                *group, address(dy, start), address(dx, start), address(dgain), address(dbias)
            )
        return dx, dgain, dbias

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, ddx: Tensor, ddgain: Tensor, ddbias: Tensor
    ) -> tuple[Tensor | None, ...]:
        x, gain, dy = ctx.saved_tensors
        ddx = ddx.contiguous(memory_format=CHANNELS_LAST)
        ddgain, ddbias = ddgain.contiguous(), ddbias.contiguous()
        at_x, at_gain, at_dy = torch.empty_like(x), torch.zeros_like(gain), torch.empty_like(dy)
        for group, start in ctx.layer.groups(x, gain):
            given = address(dy, start), address(ddx, start), address(ddgain), address(ddbias)
            threaded(x.shape[1]).drop_second(
                *group, *given, address(at_x, start), address(at_dy, start), address(at_gain)
            )
        return at_x, at_gain, at_dy, None
