"""Convolution, batch normalisation, shortcut and ReLU as one autograd operation."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from replaybench.kernels.library import load

LAST = torch.channels_last
FLOAT_BYTES = 4
_thread = threading.local()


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


def convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A square convolution on its own, padded by half its size."""
    return _Conv.apply(x, weight, stride)


def _scratch(floats: int) -> int:
    held = getattr(_thread, "scratch", None)
    if held is None or len(held) < floats:
        held = _thread.scratch = torch.empty(floats, dtype=torch.float32)
    return held.data_ptr()


def at(tensor: Tensor | None, offset: int = 0) -> int | None:
    return None if tensor is None else tensor.data_ptr() + offset * FLOAT_BYTES


def _convolve(direction: str, x: Tensor, weight: Tensor, stride: int, *more: Tensor | None) -> None:
    kernels = load()
    images, channels, height, width = x.shape
    out, _, size, _ = weight.shape
    shape = [images, height, width, channels, out]
    if size == 3 and stride == 1 and channels >= 8:
        kind, floats = "winograd", kernels.winograd_scratch(channels, out)
    else:
        kind, floats = "direct", kernels.direct_scratch(channels, out, size)
        shape += [size, stride]
    getattr(kernels, f"{kind}_{direction}")(*shape, *map(at, (x, weight, *more)), _scratch(floats))


def groups(z: Tensor, sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """For each group: its rows, its offset in z, and the offset of its statistics."""
    _, channels, height, width = z.shape
    start = 0
    for group, size in enumerate(sizes):
        yield size * height * width, start * height * width * channels, group * channels
        start += size


def _forward(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    if x.shape[1] != weight.shape[1]:  # the kernels trust their pointers
        raise ValueError(f"cannot convolve {tuple(x.shape)} with {tuple(weight.shape)}")
    shape = (len(x), len(weight), -(-x.shape[2] // stride), -(-x.shape[3] // stride))
    z = torch.empty(shape, dtype=torch.float32, memory_format=LAST)
    _convolve("forward", x, weight, stride, z)
    return z


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        x, weight = x.contiguous(memory_format=LAST), weight.contiguous(memory_format=LAST)
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return _forward(x, weight, stride)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dx, dweight = (
            torch.empty_like(x) if ctx.needs_input_grad[0] else None,
            torch.empty_like(weight),
        )
        _convolve("backward", x, weight, ctx.stride, dz.contiguous(memory_format=LAST), dx, dweight)
        return dx, dweight, None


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
        kernels = load()
        x, weight = x.contiguous(memory_format=LAST), weight.contiguous(memory_format=LAST)
        if sum(sizes) != len(x):
            raise ValueError(f"groups of {sizes} do not make {len(x)} images")
        z = _forward(x, weight, stride)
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
        dz, dweight = torch.empty_like(z), torch.empty_like(weight)
        dgain, dbias = torch.zeros_like(gain), torch.zeros_like(gain)
        dx = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        dshortcut = torch.empty_like(z) if ctx.needs_input_grad[4] else None
        for rows, start, own in groups(z, sizes):
            group = rows, len(gain), at(z, start), at(mean, own), at(variance, own)
            images = (at(tensor, start) for tensor in (y, dy, dz, dshortcut))
            load().norm_backward(*group, at(gain), eps, *images, at(dgain), at(dbias), fixed)
        _convolve("backward", x, weight, stride, dz, dx, dweight)
        return dx, dweight, dgain, dbias, dshortcut, None, None, None, None
