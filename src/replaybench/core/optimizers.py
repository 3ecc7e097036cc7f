"""Create and reset a run's optimiser, and set its learning rates.

We add keys to each parameter group: "peak" is the rate that it started at, "scale" is the method's
own factor on that, and "first" holds its initial options, for a reset. "added" marks a group of
layers that the method made and did not give to an optimiser itself.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from replaybench.core.batches import Position
from replaybench.models.classifier import Classifier
from replaybench.settings import Settings

KEPT_ON_RESET = {"params", "first", "capturable", "fused"}
"""The keys of a parameter group that are not options, or that depend on the device."""


def make_optimizer(
    model: Classifier, s: Settings, groups: list[dict[str, Any]] | None = None, **options: Any
) -> Optimizer:
    """Return the optimiser that the settings name, for these groups or else the whole model."""
    if groups is None and s.head_lr:
        head = {"params": model.head.parameters(), "lr": s.head_lr}
        groups = [{"params": model.backbone.parameters()}, head]
    groups = groups or [{"params": model.parameters()}]
    optimizer: Optimizer
    if s.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, s.lr, s.momentum, weight_decay=s.weight_decay)
    else:
        kind = torch.optim.Adam if s.optimizer == "adam" else torch.optim.AdamW
        on_gpu = model.head.weight.is_cuda
        optimizer = kind(groups, s.lr, weight_decay=s.weight_decay, capturable=on_gpu, **options)
    remember_options(optimizer.param_groups)
    return optimizer


def remember_options(groups: list[dict[str, Any]]) -> None:
    """Store each group's present rate and options, which `reset` goes back to."""
    for group in groups:
        group.setdefault("peak", group["lr"])
        group["first"] = {key: group[key] for key in group if key not in KEPT_ON_RESET}


def reset(optimizer: Optimizer) -> None:
    """Clear an optimiser's state, and give each group its initial rate and options."""
    optimizer.state.clear()
    for group in optimizer.param_groups:
        if "first" not in group:  # the method added this group itself
            remember_options([group])
        for key in group.keys() - KEPT_ON_RESET:
            del group[key]
        group.update(group["first"])


def add_parameters(optimizer: Optimizer, parameters: list[nn.Parameter], peak: float) -> None:
    """Add a parameter group, whose rate has decayed from `peak` as far as the first group's."""
    if not parameters:
        return
    first = optimizer.param_groups[0]
    decay = first["lr"] / first["peak"] if first["peak"] else 1
    optimizer.add_param_group({"params": parameters, "lr": peak, "peak": peak, "added": True})
    added = optimizer.param_groups[-1]
    remember_options([added])
    added["lr"] *= decay


def remove_parameters(optimizer: Optimizer, parameters: Iterable[nn.Parameter]) -> None:
    """Take these parameters, and their state, out of an optimiser."""
    removed = set(parameters)
    for group in optimizer.param_groups:
        group["params"] = [each for each in group["params"] if each not in removed]
    for parameter in removed:
        optimizer.state.pop(parameter, None)


def give_up_added(optimizer: Optimizer, taken: set[torch.Tensor]) -> None:
    """Remove those of the parameters from `add_parameters` that another optimiser has taken."""
    for group in optimizer.param_groups:
        if group.get("added"):
            remove_parameters(optimizer, [each for each in group["params"] if each in taken])


def set_rates(optimizer: Optimizer, factor: float) -> None:
    """Set each group's rate to this multiple of the one that it began the task with."""
    for group in optimizer.param_groups:
        peak = group.setdefault("peak", group["lr"])
        group["lr"] = peak * group.get("scale", 1) * factor


def schedule_factor(s: Settings, position: Position, steps_per_epoch: int) -> float:
    """Return the factor on the learning rate at a step: warm-up, then milestones or a cosine."""
    warmup = math.ceil(s.warmup_epochs * steps_per_epoch)
    factor = s.lr_gamma ** sum(position.epoch >= epoch for epoch in s.lr_milestones)
    if position.step < warmup:
        return factor * (position.step + 1) / warmup
    if s.lr_schedule == "cosine":
        return (1 + math.cos(math.pi * (position.step - warmup) / (position.steps - warmup))) / 2
    return factor
