"""The modules and parameters that a method makes for itself, beside the model."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.models.backbone import Backbone, Meter
from replaybench.models.classifier import Classifier

COUNTED = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d


def network_attributes(method: Any) -> dict[str, nn.Module | nn.Parameter]:
    """All that the method holds apart from its model, teachers included."""
    return {
        name: value
        for name, value in vars(method).items()
        if isinstance(value, nn.Module | nn.Parameter) and value is not method.model
    }


def parameters_of(value: nn.Module | nn.Parameter) -> list[nn.Parameter]:
    return [value] if isinstance(value, nn.Parameter) else list(value.parameters())


def optimised(method: Any) -> set[Tensor]:
    """What the run's optimiser moves, or any of the method's own."""
    optimizers = [v for v in vars(method).values() if isinstance(v, torch.optim.Optimizer)]
    groups = (group for each in (method.optimizer, *optimizers) for group in each.param_groups)
    return {parameter for group in groups for parameter in group["params"]}


def learning_attributes(method: Any) -> dict[str, nn.Module | nn.Parameter]:
    """Those that are meant to learn. A copy of the whole model is a teacher, unless it is given
    to an optimiser; a name that starts with an underscore is a constant."""
    in_model, moved, found = set(method.model.parameters()), optimised(method), {}
    for name, value in network_attributes(method).items():
        free = {p for p in parameters_of(value) if p.requires_grad and p not in in_model}
        if free & moved or (free and not isinstance(value, Classifier) and name[0] != "_"):
            found[name] = value
    return found


def move_to(value: nn.Module | nn.Parameter, device: torch.device) -> None:
    if isinstance(value, nn.Parameter):
        value.data = value.data.to(device)
    else:
        value.to(device)


def count_work(module: nn.Module, meter: Meter) -> None:
    """Have its linear layers and convolutions add to the meter. A backbone counts itself."""
    if isinstance(module, COUNTED):
        module.register_forward_hook(functools.partial(_count, meter))
    elif not isinstance(module, Backbone | Classifier):
        for child in module.children():
            count_work(child, meter)


def _count(meter: Meter, layer: Any, inputs: Any, output: Tensor) -> None:
    work = output.numel() * math.prod(layer.weight.shape[1:])
    meter.other_multiply_adds += 3 * work if output.requires_grad else work


def never_moved(method: Any) -> set[str]:
    """The attributes that have gradients, but are in no optimiser."""
    moved = optimised(method)
    return {
        name
        for name, value in network_attributes(method).items()
        if any(p.grad is not None and p not in moved for p in parameters_of(value))
    }
