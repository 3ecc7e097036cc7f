"""Float32 linear layers by oneDNN, on a processor with AVX-512.

PyTorch's own choice, MKL, leaves those units idle on AMD's processors, and takes twice as long.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from replaybench.models.counting import Counter, uncounted
from replaybench.models.kernels.eligibility import are_plain_operators

NARROWEST = 128
"""Below this many features, intercepting every operator costs more than oneDNN gains."""


@functools.cache
def _has_wide_products() -> bool:
    capability = torch.backends.cpu.get_cpu_capability()
    return capability == "AVX512" and torch.backends.mkldnn.is_available()


def wide_products(wanted: bool, features: int) -> contextlib.AbstractContextManager[Any]:
    """A block in which a network with this many features uses oneDNN, if `wanted` and useful."""
    if wanted and features >= NARROWEST and _has_wide_products():
        return WideProducts()
    return contextlib.nullcontext()


class WideProducts(TorchFunctionMode):
    """Within this, `functional.linear` and its gradients go to oneDNN wherever they can."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self.linear if func is _LINEAR else func)(*args, **(kwargs or {}))

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """As `functional.linear`."""
        tensors = (input, weight) if bias is None else (input, weight, bias)
        plain = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        usual = input.ndim >= 2 and input.numel() > 0 and weight.ndim == 2
        if not (plain and usual and _has_wide_products() and are_plain_operators()):
            return _LINEAR(input, weight, bias)
        if Counter.active:
            Counter.active.add(input.numel() * len(weight), *tensors)
        with uncounted():
            return _Linear.apply(input.flatten(0, -2), weight, bias).unflatten(0, input.shape[:-1])


_LINEAR = functional.linear


class _Linear(torch.autograd.Function):
    """x @ weight.T + bias, for a matrix x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        at_x, at_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if at_weight else None, weight if at_x else None)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        at_x, at_weight, at_bias = ctx.needs_input_grad
        return (
            _Linear.apply(dy, weight.T, None) if at_x else None,
            _Linear.apply(dy.T, x.T, None) if at_weight else None,
            dy.sum(0) if at_bias else None,
        )
