"""Convolution, batch normalisation, shortcut and ReLU as one autograd operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaybench.models.counting import count_convolution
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
    x, weight = x.contiguous(memory_format=LAST), conv.weight.contiguous(memory_format=LAST)
    y = _ConvNorm.apply(
        x, weight, norm.weight, norm.bias, shortcut, conv.stride[0], norm, relu, sizes
    )
    count_convolution(y, x, weight)
    return y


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
        kernels = threaded(len(weight))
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
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, gain, z, mean, variance, y = ctx.saved_tensors
        stride, eps, sizes, fixed = ctx.layer
        if torch.is_grad_enabled():  # the gradients will be differentiated in their turn
            dy = dy if y is None else dy * (y > 0)
            statistics = (mean, variance) if fixed else (None, None)
            found = _plain_gradients(x, weight, gain, dy, statistics, stride, eps, sizes)
            return *found, dy.sum((0, 2, 3)), dy if ctx.needs_input_grad[4] else None, *[None] * 4
        dy = dy.contiguous(memory_format=LAST)
        kernels, dz = threaded(len(gain)), torch.empty_like(z)
        dgain, dbias = torch.zeros_like(gain), torch.zeros_like(gain)
        dshortcut = torch.empty_like(z) if ctx.needs_input_grad[4] else None
        for rows, start, own in groups(z, sizes):
            group = rows, len(gain), at(z, start), at(mean, own), at(variance, own)
            images = (at(tensor, start) for tensor in (y, dy, dz, dshortcut))
            kernels.norm_backward(*group, at(gain), eps, *images, at(dgain), at(dbias), fixed)
        dx, dweight = convolution.gradients(x, weight, dz, stride, ctx.needs_input_grad[0])
        return dx, dweight, dgain, dbias, dshortcut, None, None, None, None


def _plain_gradients(
    x: Tensor,
    weight: Tensor,
    gain: Tensor,
    dy: Tensor,
    statistics: tuple[Any, Any],
    stride: int,
    eps: float,
    sizes: Sequence[int],
) -> list[Tensor | None]:
    """At `x`, `weight` and `gain`, by PyTorch's own operators."""
    z = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
    learns = statistics[0] is None
    pieces = (
        functional.batch_norm(each, *statistics, gain, None, learns, 0.0, eps)
        for each in z.split(list(sizes))
    )
    wanted = [each for each in (x, weight, gain) if each.requires_grad]
    found = iter(
        torch.autograd.grad(torch.cat([*pieces]), wanted, dy, create_graph=True) if wanted else ()
    )
    return [next(found) if each.requires_grad else None for each in (x, weight, gain)]
