"""ReLU, batch normalisation without running statistics, and dropout, as one operation.

It can be differentiated twice.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.pointers import LAST, at, groups

KEEP = 0.8
LEAST = round(2**16 * (1 - KEEP)) - 2**15
"""An element is kept if its uniform int16 draw is at least this."""


def norm_drop(
    x: Tensor, norm: nn.BatchNorm2d, sizes: Sequence[int], draws: Tensor | None, relu: bool
) -> Tensor:
    """`draws` is int16 in the shape of x; None for no dropout. The ReLU comes first."""
    wrong_draws = draws is not None and (draws.shape, draws.dtype) != (x.shape, torch.int16)
    if sum(sizes) != len(x) or x.shape[1] != len(norm.weight) or wrong_draws:
        raise ValueError(f"cannot normalise {tuple(x.shape)} in groups of {sizes}")
    draws = None if draws is None else draws.contiguous(memory_format=LAST)
    layer = _Layer(sizes, relu, draws, norm.eps, *x.new_empty(2, len(sizes), x.shape[1]))
    return _NormDrop.apply(x.contiguous(memory_format=LAST), norm.weight, norm.bias, layer)


class _Layer(NamedTuple):
    sizes: Sequence[int]
    relu: bool
    draws: Tensor | None
    eps: float
    mean: Tensor
    variance: Tensor

    def groups(self, x: Tensor, gain: Tensor) -> Iterator[tuple[tuple[Any, ...], int]]:
        """For each group: the arguments that every kernel starts with, and its offset in x."""
        for rows, start, own in groups(x, self.sizes):
            inputs = rows, len(gain), at(x, start), self.relu
            dropout = at(self.draws, start), LEAST, 1 / KEEP
            norm = at(self.mean, own), at(self.variance, own), at(gain), self.eps
            yield (*inputs, *dropout, *norm), start


class _NormDrop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, layer: _Layer) -> Tensor:
        ctx.save_for_backward(x, gain)
        ctx.layer, y = layer, torch.empty_like(x)
        for group, start in layer.groups(x, gain):
            threaded(x.shape[1]).drop_forward(*group, at(bias), at(y, start))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dy = dy.contiguous(memory_format=LAST)
        return *_Gradients.apply(*ctx.saved_tensors, dy, ctx.layer), None


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, dy: Tensor, layer: _Layer) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, gain, dy)
        ctx.layer = layer
        dx, dgain, dbias = torch.empty_like(x), torch.zeros_like(gain), torch.zeros_like(gain)
        for group, start in layer.groups(x, gain):
            threaded(x.shape[1]).drop_backward(
                *group, at(dy, start), at(dx, start), at(dgain), at(dbias)
            )
        return dx, dgain, dbias

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, ddx: Tensor, ddgain: Tensor, ddbias: Tensor
    ) -> tuple[Tensor | None, ...]:
        x, gain, dy = ctx.saved_tensors
        ddx = ddx.contiguous(memory_format=LAST)
        ddgain, ddbias = ddgain.contiguous(), ddbias.contiguous()
        at_x, at_gain, at_dy = torch.empty_like(x), torch.zeros_like(gain), torch.empty_like(dy)
        for group, start in ctx.layer.groups(x, gain):
            given = at(dy, start), at(ddx, start), at(ddgain), at(ddbias)
            threaded(x.shape[1]).drop_second(
                *group, *given, at(at_x, start), at(at_dy, start), at(at_gain)
            )
        return at_x, at_gain, at_dy, None
