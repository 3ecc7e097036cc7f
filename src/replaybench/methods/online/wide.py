"""The defaults that GSA and MOSE share: a full-width ResNet-18, Adam and large replay batches."""

from typing import Any

from replaybench.declare import About
from replaybench.plugins.declarations import with_family

FAMILY = {
    "defaults": {
        "backbone": "resnet18",
        "normalize": "dataset",
        "optimizer": "adam",
        "lr": 1e-3,
        "weight_decay": 1e-4,
        "replay_batch_size": 64,
        "predict_over": "seen",
    },
    "fixed": {"augment": True, "augmentation": "simclr", "head": "linear"},
    "needs_tasks": True,
    "needs_images": True,
    "tiny": {"replay_batch_size": 8, "lr": 1e-3},
}
CURRENT_ITEMS = 22
"""The most buffer items of the current task that join the incoming samples."""


def wide(label: str, **own: Any) -> About:
    """Return a method's `About`, with these defaults under its `own` declarations."""
    return with_family(label, FAMILY, own)
