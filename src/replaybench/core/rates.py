"""The learning-rate schedule that a run's settings ask for."""

import math

from replaybench.core.batches import Position
from replaybench.settings import Settings


def scheduled_share(s: Settings, position: Position, steps_per_epoch: int) -> float:
    """The share of the full learning rate at this step of a task."""
    rising = math.ceil(s.warmup_epochs * steps_per_epoch)
    share = s.lr_gamma ** sum(position.epoch >= epoch for epoch in s.lr_milestones)
    if position.step < rising:
        return share * (position.step + 1) / rising
    if s.lr_schedule == "cosine":
        return (1 + math.cos(math.pi * (position.step - rising) / (position.steps - rising))) / 2
    return share
