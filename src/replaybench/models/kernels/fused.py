"""Convolution, batch normalisation, shortcut and ReLU as one autograd operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from replaybench.models.kernels import convolution
from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.pointers import LAST, at, groups


def conv_norm(
    x: Tensor,
    conv: nn.Conv2d,
    norm: nn.BatchNorm2d,
    shortcut: Tensor | None,
    relu: bool,
    sizes: Sequence[int],
) -> Tensor:
    """relu(norm(conv(x)) + shortcut), where each run of `sizes` images has its own statistics."""
    return _ConvNorm.apply(
        x, conv.weight, norm.weight, norm.bias, shortcut, conv.stride[0], norm, relu, sizes
    )


class _ConvNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        gain: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        stride: int,
        norm: nn.BatchNorm2d,
        relu: bool,
        sizes: Sequence[int],
    ) -> Tensor:
        kernels = threaded()
        x, weight = x.contiguous(memory_format=LAST), weight.contiguous(memory_format=LAST)
        if sum(sizes) != len(x):
            raise ValueError(f"groups of {sizes} do not make {len(x)} images")
        z = convolution.output(x, weight, stride)
        y, channels = torch.empty_like(z), len(weight)
        if shortcut is not None:
            shortcut = shortcut.expand(z.shape).float().contiguous(memory_format=LAST)

        running = norm.running_mean, norm.running_var
        if norm.training:
            mean, variance = x.new_empty(2, len(sizes), channels)
            norm.num_batches_tracked.add_(len(sizes))  # type: ignore[union-attr]
        else:
            mean, variance = running
            sizes = [len(x)]
        for rows, start, own in groups(z, sizes):
            group = rows, channels, at(z, start), at(mean, own), at(variance, own)
            if norm.training:
                kernels.norm_statistics(*group, *map(at, running), norm.momentum)
            kernels.norm_forward(
                *group, at(gain), at(bias), norm.eps, at(shortcut, start), relu, at(y, start)
            )
        ctx.save_for_backward(x, weight, gain, z, mean, variance, y if relu else None)
        ctx.layer = stride, norm.eps, sizes, not norm.training
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, gain, z, mean, variance, y = ctx.saved_tensors
        stride, eps, sizes, fixed = ctx.layer
        dy = dy.contiguous(memory_format=LAST)
        dz = torch.empty_like(z)
        dgain, dbias = torch.zeros_like(gain), torch.zeros_like(gain)
        dshortcut = torch.empty_like(z) if ctx.needs_input_grad[4] else None
        for rows, start, own in groups(z, sizes):
            group = rows, len(gain), at(z, start), at(mean, own), at(variance, own)
            images = (at(tensor, start) for tensor in (y, dy, dz, dshortcut))
            threaded().norm_backward(*group, at(gain), eps, *images, at(dgain), at(dbias), fixed)
        dx, dweight = convolution.gradients(x, weight, dz, stride, ctx.needs_input_grad[0])
        return dx, dweight, dgain, dbias, dshortcut, None, None, None, None
