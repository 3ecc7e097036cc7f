"""The modules and parameters that a method makes for itself, beside the model."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.core.state.kinds import loader_of
from replaybench.models.backbone import Backbone, Meter
from replaybench.models.classifier import Classifier

COUNTED = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
Network = nn.Module | nn.Parameter
DEEPEST = 3


def network_attributes(method: Any) -> dict[str, Network]:
    """All that the method holds apart from its model: teachers too, and what is in its lists,
    dictionaries and own objects. Those have names such as "experts.0"."""
    attributes = ((k, v) for k, v in vars(method).items() if k not in method._bookkeeping)
    found = (pair for name, value in attributes for pair in _networks_in(name, value, DEEPEST))
    return {name: value for name, value in found if value is not method.model}


def _networks_in(name: str, value: Any, depth: int) -> Iterator[tuple[str, Network]]:
    if isinstance(value, Network):
        yield name, value
    elif depth and not isinstance(value, int | float | str | Tensor | torch.optim.Optimizer):
        inner: Any = ()
        if isinstance(value, dict):
            inner = value.items()
        elif isinstance(value, list | tuple):
            inner = enumerate(value) if value and not isinstance(value[-1], int | float) else ()
        elif loader_of(type(value)):
            inner = getattr(value, "__dict__", {}).items()
        for key, each in inner:
            yield from _networks_in(f"{name}.{key}", each, depth - 1)


def parameters_of(value: Network) -> list[nn.Parameter]:
    return [value] if isinstance(value, nn.Parameter) else list(value.parameters())


def optimised(method: Any) -> set[Tensor]:
    """What the run's optimiser moves, or any of the method's own."""
    optimizers = [v for v in vars(method).values() if isinstance(v, torch.optim.Optimizer)]
    groups = (group for each in (method.optimizer, *optimizers) for group in each.param_groups)
    return {parameter for group in groups for parameter in group["params"]}


def learning_attributes(method: Any) -> dict[str, Network]:
    """Those that are meant to learn. A copy of the whole model is a teacher, unless it is given
    to an optimiser; so is anything whose name starts with an underscore."""
    in_model, moved, found = set(method.model.parameters()), optimised(method), {}
    for name, value in network_attributes(method).items():
        free = {p for p in parameters_of(value) if p.requires_grad and p not in in_model}
        if free & moved or (free and not isinstance(value, Classifier) and name[0] != "_"):
            found[name] = value
    return found


def move_to(value: Network, device: torch.device) -> None:
    if isinstance(value, nn.Parameter):
        value.data = value.data.to(device)
    else:
        value.to(device)


def forget(optimizer: torch.optim.Optimizer, gone: set[nn.Parameter]) -> None:
    """The parameters of layers that have been replaced."""
    for group in optimizer.param_groups:
        group["params"] = [each for each in group["params"] if each not in gone]
    for parameter in gone:
        optimizer.state.pop(parameter, None)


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


def never_moved(method: Any) -> dict[str, list[nn.Parameter]]:
    """By attribute, the parameters that have gradients but are in no optimiser."""
    moved, owners = optimised(method), {"model": method.model, **method.own_modules}
    idle = {
        name: [p for p in parameters_of(value) if p.grad is not None and p not in moved]
        for name, value in owners.items()
    }
    return {name: parameters for name, parameters in idle.items() if parameters}
