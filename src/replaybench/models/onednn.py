"""Run float32 linear layers on oneDNN, if the processor has AVX-512.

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
from replaybench.models.kernels.eligibility import operators_are_unobserved

MIN_FEATURES = 128
"""Below this many features, intercepting every operator costs more than oneDNN gains."""


@functools.cache
def _is_available() -> bool:
    capability = torch.backends.cpu.get_cpu_capability()
    return capability == "AVX512" and torch.backends.mkldnn.is_available()


def onednn_linear(wanted: bool, features: int) -> contextlib.AbstractContextManager[Any]:
    """Return a `OneDnnLinear` context if it is `wanted` and faster for this width, else a no-op."""
    if wanted and features >= MIN_FEATURES and _is_available():
        return OneDnnLinear()
    return contextlib.nullcontext()


class OneDnnLinear(TorchFunctionMode):
    """A context in which `functional.linear` and its gradients run on oneDNN wherever they can."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self.linear if func is _LINEAR else func)(*args, **(kwargs or {}))

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Compute `functional.linear`, on oneDNN if it supports these tensors."""
        tensors = (input, weight) if bias is None else (input, weight, bias)
        plain = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
        usual = input.ndim >= 2 and input.numel() > 0 and weight.ndim == 2
        if not (plain and usual and _is_available() and operators_are_unobserved()):
            return _LINEAR(input, weight, bias)
        if Counter.active:
            Counter.active.add(input.numel() * len(weight), *tensors)
        with uncounted():
            return _Linear.apply(input.flatten(0, -2), weight, bias).unflatten(0, input.shape[:-1])


_LINEAR = functional.linear


class _Linear(torch.autograd.Function):
    """Compute x @ weight.T + bias for a matrix x, with derivatives of any order."""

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
