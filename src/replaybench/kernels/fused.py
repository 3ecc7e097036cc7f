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


def _scratch(floats: int) -> int:
    held = getattr(_thread, "scratch", None)
    if held is None or len(held) < floats:
        held = _thread.scratch = torch.empty(floats, dtype=torch.float32)
    return held.data_ptr()


def _at(tensor: Tensor | None, offset: int = 0) -> int | None:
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
    getattr(kernels, f"{kind}_{direction}")(*shape, *map(_at, (x, weight, *more)), _scratch(floats))


def _groups(z: Tensor, sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """For each group: its rows, its offset in z, and the offset of its statistics."""
    _, channels, height, width = z.shape
    start = 0
    for group, size in enumerate(sizes):
        yield size * height * width, start * height * width * channels, group * channels
        start += size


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
        channels = len(weight)
        shape = (len(x), channels, -(-x.shape[2] // stride), -(-x.shape[3] // stride))
        # The kernels trust their pointers, so whatever could send them astray is checked here.
        if x.shape[1] != weight.shape[1] or sum(sizes) != len(x):
            raise ValueError(f"cannot convolve {tuple(x.shape)} with {tuple(weight.shape)}")
        if shortcut is not None:
            shortcut = shortcut.expand(shape).float().contiguous(memory_format=LAST)
        z = torch.empty(shape, dtype=torch.float32, memory_format=LAST)
        y = torch.empty_like(z)
        _convolve("forward", x, weight, stride, z)

        running = norm.running_mean, norm.running_var
        if norm.training:
            mean, variance = x.new_empty(2, len(sizes), channels)
            norm.num_batches_tracked.add_(len(sizes))  # type: ignore[union-attr]
        else:
            mean, variance = running
            sizes = [len(x)]
        for rows, start, own in _groups(z, sizes):
            group = rows, channels, _at(z, start), _at(mean, own), _at(variance, own)
            if norm.training:
                kernels.norm_statistics(*group, *map(_at, running), norm.momentum)
            kernels.norm_forward(
                *group, _at(gain), _at(bias), norm.eps, _at(shortcut, start), relu, _at(y, start)
            )
        ctx.save_for_backward(x, weight, gain, z, mean, variance, y if relu else None)
        ctx.layer = stride, norm.eps, sizes
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, gain, z, mean, variance, y = ctx.saved_tensors
        stride, eps, sizes = ctx.layer
        dy = dy.contiguous(memory_format=LAST)
        dz, dweight = torch.empty_like(z), torch.empty_like(weight)
        dgain, dbias = torch.zeros_like(gain), torch.zeros_like(gain)
        dx = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        dshortcut = torch.empty_like(z) if ctx.needs_input_grad[4] else None
        for rows, start, own in _groups(z, sizes):
            group = rows, len(gain), _at(z, start), _at(mean, own), _at(variance, own)
            images = (_at(tensor, start) for tensor in (y, dy, dz, dshortcut))
            load().norm_backward(*group, _at(gain), eps, *images, _at(dgain), _at(dbias))
        _convolve("backward", x, weight, stride, dz, dx, dweight)
        return dx, dweight, dgain, dbias, dshortcut, None, None, None, None
