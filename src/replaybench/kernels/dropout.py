"""Batch normalisation without running statistics, and the dropout after it, as one operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from replaybench.kernels.fused import LAST, at, groups
from replaybench.kernels.library import load

KEEP = 0.8
LEAST = round(2**16 * (1 - KEEP)) - 2**15
"""An element is kept if its uniform int16 draw is at least this."""


def norm_drop(
    x: Tensor, norm: nn.BatchNorm2d, sizes: Sequence[int], draws: Tensor | None
) -> Tensor:
    """`draws` is int16 in the shape of x, channels last; None for no dropout."""
    wrong_draws = draws is not None and (draws.shape, draws.dtype) != (x.shape, torch.int16)
    if sum(sizes) != len(x) or x.shape[1] != len(norm.weight) or wrong_draws:
        raise ValueError(f"cannot normalise {tuple(x.shape)} in groups of {sizes}")
    draws = None if draws is None else draws.contiguous(memory_format=LAST)
    return _NormDrop.apply(x, norm.weight, norm.bias, norm.eps, sizes, draws)


def _drop(values: Tensor, draws: Tensor, out: Tensor) -> Tensor:
    load().drop(values.numel(), at(values), at(draws), LEAST, 1 / KEEP, at(out))
    return out


class _NormDrop(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor,
        bias: Tensor,
        eps: float,
        sizes: Sequence[int],
        draws: Tensor | None,
    ) -> Tensor:
        x, kernels = x.contiguous(memory_format=LAST), load()
        y, (mean, variance, unused) = torch.empty_like(x), x.new_zeros(3, len(sizes), len(gain))
        for rows, start, own in groups(x, sizes):
            group = rows, len(gain), at(x, start), at(mean, own), at(variance, own)
            kernels.norm_statistics(*group, at(unused), at(unused), 0)
            kernels.norm_forward(*group, at(gain), at(bias), eps, None, False, at(y, start))
        ctx.save_for_backward(x, gain, mean, variance, draws)
        ctx.layer = eps, sizes
        return y if draws is None else _drop(y, draws, y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, mean, variance, draws = ctx.saved_tensors
        eps, sizes = ctx.layer
        dy = dy.contiguous(memory_format=LAST)
        dy = dy if draws is None else _drop(dy, draws, torch.empty_like(dy))
        dx, dgain, dbias = torch.empty_like(x), torch.zeros_like(gain), torch.zeros_like(gain)
        for rows, start, own in groups(x, sizes):
            group = rows, len(gain), at(x, start), at(mean, own), at(variance, own)
            images = None, at(dy, start), at(dx, start), None
            load().norm_backward(*group, at(gain), eps, *images, at(dgain), at(dbias), 0)
        return dx, dgain, dbias, None, None, None
