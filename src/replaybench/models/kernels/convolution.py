"""A square convolution, padded by half its size. It can be differentiated twice."""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from replaybench.models.counting import count_convolution
from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.pointers import LAST, at

_thread = threading.local()


def convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    x, weight = x.contiguous(memory_format=LAST), weight.contiguous(memory_format=LAST)
    z = _Conv.apply(x, weight, stride)
    count_convolution(z, x, weight)
    return z


def output(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Outside autograd, on tensors that are channels last; so is `gradients`."""
    if x.shape[1] != weight.shape[1]:  # the kernels trust their pointers
        raise ValueError(f"cannot convolve {tuple(x.shape)} with {tuple(weight.shape)}")
    shape = (len(x), len(weight), -(-x.shape[2] // stride), -(-x.shape[3] // stride))
    z = torch.empty(shape, dtype=torch.float32, memory_format=LAST)
    _call("forward", x, weight, stride, z)
    return z


def gradients(
    x: Tensor, weight: Tensor, dz: Tensor, stride: int, at_x: bool
) -> tuple[Tensor | None, Tensor]:
    dx, dweight = torch.empty_like(x) if at_x else None, torch.empty_like(weight)
    _call("backward", x, weight, stride, dz, dx, dweight)
    return dx, dweight


def _call(direction: str, x: Tensor, weight: Tensor, stride: int, *more: Tensor | None) -> None:
    images, channels, height, width = x.shape
    out, _, size, _ = weight.shape
    kernels = threaded(out, channels)
    shape = images, height, width, channels, out, size, stride
    scratch = _scratch(kernels.conv_scratch(*shape))
    getattr(kernels, f"conv_{direction}")(*shape, *map(at, (x, weight, *more)), scratch)


def _scratch(floats: int) -> int:
    held = getattr(_thread, "scratch", None)
    if held is None or len(held) < floats:
        held = _thread.scratch = torch.empty(floats, dtype=torch.float32)
    return held.data_ptr()


class _Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return output(x, weight, stride)

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        dz = dz.contiguous(memory_format=LAST)
        return *_Gradients.apply(*ctx.saved_tensors, dz, ctx.stride, ctx.needs_input_grad[0]), None


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, dz: Tensor, stride: int, at_x: bool
    ) -> tuple[Tensor | None, Tensor]:
        ctx.save_for_backward(x, weight, dz)
        ctx.stride = stride
        return gradients(x, weight, dz, stride, at_x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, ddx: Tensor | None, ddweight: Tensor) -> tuple[Tensor | None, ...]:
        """A convolution is linear in each argument, so these are the same two kernels again."""
        x, weight, dz = ctx.saved_tensors
        ddweight = ddweight.contiguous(memory_format=LAST)
        at_dz = output(x, ddweight, ctx.stride)
        if ddx is None:
            return None, None, at_dz, None, None
        ddx = ddx.contiguous(memory_format=LAST)
        at_dz += output(ddx, weight, ctx.stride)
        return *gradients(ddx, ddweight, dz, ctx.stride, at_x=True), at_dz, None, None
