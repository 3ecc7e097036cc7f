"""Which library multiplies a frozen network's matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class WideProducts(TorchFunctionMode):
    """Float32 linear layers by oneDNN, on a processor with AVX-512, where no gradient is wanted.

    PyTorch's own choice, MKL, leaves those units idle on AMD's processors, and takes twice as long.
    """

    def __init__(self) -> None:
        super().__init__()
        self.wide = (
            torch.backends.cpu.get_cpu_capability() == "AVX512"
            and torch.backends.mkldnn.is_available()
        )

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self.linear if func is functional.linear else func)(*args, **(kwargs or {}))

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        plain = (
            input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        )
        if self.wide and plain and not torch.is_grad_enabled():
            found: Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
            return found
        return functional.linear(input, weight, bias)
