"""Count the multiply-adds of the operators that really run."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

from replaybench.models.backbone import Meter

CPU_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
DISTANCES = torch.ops.aten._cdist_forward, torch.ops.aten._euclidean_dist
WITH_A_VECTOR = torch.ops.aten.mv, torch.ops.aten.addmv, torch.ops.aten.dot, torch.ops.aten.vdot


class Counter(TorchDispatchMode):
    """A context in which every product, convolution and attention adds to `meter.measured`.

    An operator that a backward pass can follow counts three times. The backward pass itself is not
    counted.
    """

    active: "Counter | None" = None

    def __init__(self, meter: Meter):
        super().__init__()
        self.meter = meter

    def __enter__(self) -> Any:
        self._outer = Counter.active
        Counter.active = self
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        Counter.active = self._outer
        super().__exit__(*error)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator = func._overloadpacket
        output = func(*args, **(kwargs or {}))
        if operator is CPU_ATTENTION:
            self.add(sdpa_flop_count(*(each.shape for each in args[:3])) // 2, *args)
        elif operator in DISTANCES:
            self.add(output.numel() * args[0].shape[-1], *args)
        elif operator in WITH_A_VECTOR:
            self.add(args[-2].numel(), *args)
        elif formula := flop_registry.get(operator):
            self.add(formula(*args, **(kwargs or {}), out_val=output) // 2, *args)
        return output

    def add(self, multiply_adds: int, *inputs: Any) -> None:
        """Count an operator on these inputs, unless it is part of a backward pass."""
        in_backward_pass = torch._C._current_graph_task_id() != -1
        if not in_backward_pass:
            learns = any(isinstance(each, Tensor) and each.requires_grad for each in inputs)
            self.meter.measured += multiply_adds * (3 if learns and torch.is_grad_enabled() else 1)


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """Suspend the active `Counter`, which slows every operator, for work that it would ignore."""
    counter = Counter.active
    if counter is None or _get_current_dispatch_mode() is not counter:
        yield
        return
    counter.__exit__(None, None, None)
    try:
        yield
    finally:
        counter.__enter__()
