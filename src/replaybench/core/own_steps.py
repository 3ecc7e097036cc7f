"""Follow a method that calls `backward()` and steps an optimiser itself, outside `update`."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from replaybench.core import own_modules
from replaybench.core.method import Method
from replaybench.errors import ReplaybenchError


@contextlib.contextmanager
def following_own_steps(method: Method) -> Iterator[None]:
    """Return a context in which a method's own optimiser steps end as those of `update` do.

    Each adds to the loss curve the sum of what was backpropagated since the step before. One that
    moves the model is followed by `after_update`.
    """
    losses: list[Tensor] = []
    usual_backward = torch.autograd.backward

    def backward(tensors: Any, *arguments: Any, **named: Any) -> None:
        if not method._updating and isinstance(tensors, Tensor) and tensors.numel() == 1:
            losses.append(tensors.detach().sum())
        usual_backward(tensors, *arguments, **named)

    def stepped(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if method._updating:
            return
        if losses:
            method._stepper.log("loss", sum(losses))
            losses.clear()
        in_model = set(method.model.parameters())
        if optimizer is method.optimizer or in_model & own_modules.parameters_in(optimizer):
            _refuse_what_needs_update(method)
            method._finish_update()

    with (
        mock.patch.object(torch.autograd, "backward", backward),
        register_optimizer_step_post_hook(stepped),
    ):
        yield


def _refuse_what_needs_update(method: Method) -> None:
    s = method.settings
    if s.precision == "bf16" and not method._stepper.has_autocast:
        raise ReplaybenchError(
            f"{s.method} takes its own steps in float32, and 'precision' is bf16. Put its forward "
            "passes within `with self.autocast():`, or set 'precision: fp32'."
        )
    for hook in "update", "extra_loss", "before_update":
        if getattr(type(method), hook) is not getattr(Method, hook) and method._about.host:
            raise ReplaybenchError(
                f"{s.method} acts through `{hook}`, and its host steps the optimiser itself, "
                "which bypasses that. Use a host that calls `self.update`."
            )
