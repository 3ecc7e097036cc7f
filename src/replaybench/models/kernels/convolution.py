"""A square convolution, padded by half its size, as a twice differentiable autograd operation."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from replaybench.models.counting import Counter
from replaybench.models.kernels import native
from replaybench.models.kernels.library import threaded
from replaybench.models.kernels.native import CHANNELS_LAST


def convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Convolve float32 images, [n, channels, height, width]. The result is channels last."""
    z = _Conv.apply(x, weight.contiguous(memory_format=CHANNELS_LAST), stride)
    if Counter.active:  # which sees only PyTorch's operators
        Counter.active.add(z.numel() * weight[0].numel(), x, weight)
    return z


def _prepared(x: Tensor, weight: Tensor, stride: int) -> tuple[native.Convolution, Tensor]:
    """Return the kernels' description of this convolution, and x packed for it."""
    kernels = threaded(*weight.shape[:2])
    return native.convolution(kernels, x.shape, weight.shape, stride), native.pack(kernels, x)


def _output(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    conv, x = _prepared(x, weight, stride)
    return native.unpack(conv.kernels, conv.convolve(x, weight), conv.output_shape)


def _gradients(
    x: Tensor, weight: Tensor, dz: Tensor, stride: int, at_x: bool
) -> tuple[Tensor | None, Tensor]:
    """Return the gradient at x, if `at_x`, and that at the weights."""
    conv, packed = _prepared(x, weight, stride)
    dz = native.pack(conv.kernels, dz)
    dweight = conv.weight_gradient(packed, dz, weight)
    if not at_x:
        return None, dweight
    dx = conv.convolve(dz, weight, backward=True)
    return native.unpack(conv.kernels, dx, x.shape), dweight


class _Conv(torch.autograd.Function):
    """The convolution. Its backward pass is `_Gradients`, so that it can be differentiated too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return _output(x, weight, stride)

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dx, dweight = _Gradients.apply(x, weight, dz, ctx.stride, ctx.needs_input_grad[0])
        return dx, dweight, None


class _Gradients(torch.autograd.Function):
    """The convolution's backward pass, as an operation from (x, weight, dz) to (dx, dweight)."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, dz: Tensor, stride: int, at_x: bool
    ) -> tuple[Tensor | None, Tensor]:
        ctx.save_for_backward(x, weight, dz)
        ctx.stride = stride
        return _gradients(x, weight, dz, stride, at_x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, ddx: Tensor | None, ddweight: Tensor) -> tuple[Tensor | None, ...]:
        """A convolution is linear in each argument, so these are the same two kernels again."""
        x, weight, dz = ctx.saved_tensors
        ddweight = ddweight.contiguous(memory_format=CHANNELS_LAST)
        at_dz = _output(x, ddweight, ctx.stride)
        if ddx is None:
            return None, None, at_dz, None, None
        at_dz += _output(ddx, weight, ctx.stride)
        return *_gradients(ddx, ddweight, dz, ctx.stride, at_x=True), at_dz, None, None
