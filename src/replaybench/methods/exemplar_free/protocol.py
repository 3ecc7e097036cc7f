"""The defaults of the exemplar-free methods: the protocol of EFC's paper on CIFAR-100."""

from typing import Any

from replaybench.declare import GROWING, NO_BUFFER, About
from replaybench.plugins.declarations import with_family

EFC_ON_CIFAR = {
    "backbone": "resnet18",
    "class_order": "shuffled",
    "augment": True,
    "crop_area": 0.08,
    "normalize": "dataset",
    "batch_size": 64,
    "epochs": 100,
    "optimizer": "adam",
    "lr": 1e-4,
    "weight_decay": 2e-4,
    "anytime": "none",
}
FAMILY = {
    "defaults": EFC_ON_CIFAR,
    "fixed": {**NO_BUFFER, **GROWING, "head": "bias_free"},
    "uses": ("first_task",),
    "needs_tasks": True,
    "sees_segment": True,
    "passes": 3,
    "tiny": {"first_task.epochs": 2, "first_task.milestones": [1], "lr": 1e-3},
}


def exemplar_free(label: str, **own: Any) -> About:
    """Return a method's `About`, with these defaults under its `own` declarations."""
    return with_family(label, FAMILY, own)
