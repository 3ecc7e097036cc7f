"""Find the modules and parameters that a method holds in its attributes, beside the model."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from replaybench.core.state.names import loader_of
from replaybench.models.backbone import Backbone, Meter
from replaybench.models.classifier import Classifier

COUNTED_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
Network = nn.Module | nn.Parameter
MAX_DEPTH = 3  # of containers within containers


def network_attributes(method: Any) -> dict[str, Network]:
    """Return all modules and parameters that a method holds apart from its model, by name.

    That includes teachers, and what is in its lists, dictionaries and objects of the user's
    classes. Those have names such as "experts.0".
    """
    found: dict[str, Network] = {}
    for name, value in vars(method).items():
        if name not in method._bookkeeping:
            found.update(_networks_in(name, value, MAX_DEPTH))
    return {name: value for name, value in found.items() if value is not method.model}


def _networks_in(name: str, value: Any, depth: int) -> Iterator[tuple[str, Network]]:
    if isinstance(value, Network):
        yield name, value
    elif depth:
        for key, item in _items_of(value):
            yield from _networks_in(f"{name}.{key}", item, depth - 1)


def _items_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the keys and items of a container that may hold networks."""
    if isinstance(value, int | float | str | Tensor | torch.optim.Optimizer):
        return ()
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        holds_numbers = bool(value) and isinstance(value[-1], int | float)  # and so may be long
        return () if holds_numbers else enumerate(value)
    if loader_of(type(value)):
        return getattr(value, "__dict__", {}).items()
    return ()


def parameters_of(*networks: Network) -> list[nn.Parameter]:
    """Return the parameters of these modules and lone parameters, in order."""
    found = []
    for network in networks:
        found += [network] if isinstance(network, nn.Parameter) else list(network.parameters())
    return found


def other_optimizers(method: Any) -> list[torch.optim.Optimizer]:
    """Return the optimisers in a method's attributes, apart from the run's own."""
    held = [value for value in vars(method).values() if isinstance(value, torch.optim.Optimizer)]
    return [optimizer for optimizer in held if optimizer is not method.optimizer]


def parameters_in(*optimizers: torch.optim.Optimizer) -> set[Tensor]:
    """Return the parameters that these optimisers step."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return {parameter for group in groups for parameter in group["params"]}


def optimised(method: Any) -> set[Tensor]:
    """Return the parameters in the run's optimiser, or in any other that the method holds."""
    return parameters_in(method.optimizer, *other_optimizers(method))


def learning_attributes(method: Any) -> dict[str, Network]:
    """Return those of `network_attributes` that are meant to be trained.

    A copy of the whole model is taken for a teacher, and so is anything whose name starts with an
    underscore, unless it has been given to an optimiser.
    """
    in_model = set(method.model.parameters())
    in_optimizer = optimised(method)
    found = {}
    for name, value in network_attributes(method).items():
        trainable = {p for p in parameters_of(value) if p.requires_grad and p not in in_model}
        is_teacher = isinstance(value, Classifier) or name.startswith("_")
        if trainable & in_optimizer or (trainable and not is_teacher):
            found[name] = value
    return found


def never_moved(method: Any) -> dict[str, list[nn.Parameter]]:
    """Return the parameters that have gradients but are in no optimiser, by attribute."""
    in_optimizer = optimised(method)
    found = {}
    for name, value in {"model": method.model, **method.own_modules}.items():
        idle = [p for p in parameters_of(value) if p.grad is not None and p not in in_optimizer]
        if idle:
            found[name] = idle
    return found


def move_to(value: Network, device: torch.device) -> None:
    """Move a module or a parameter to a device, in place."""
    if isinstance(value, nn.Parameter):
        value.data = value.data.to(device)
    else:
        value.to(device)


def count_work(module: nn.Module, meter: Meter) -> None:
    """Hook a module's linear layers and convolutions, so that they add their work to the meter.

    A backbone is skipped, since it counts its own passes.
    """
    if isinstance(module, COUNTED_LAYERS):
        module.register_forward_hook(functools.partial(_count, meter))
    elif not isinstance(module, Backbone | Classifier):
        for child in module.children():
            count_work(child, meter)


def _count(meter: Meter, layer: Any, inputs: Any, output: Tensor) -> None:
    """Count a layer's multiply-adds. Saved weights refer to this hook by its module and name."""
    work = output.numel() * math.prod(layer.weight.shape[1:])
    meter.other_multiply_adds += 3 * work if output.requires_grad else work
