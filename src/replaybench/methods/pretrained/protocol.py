"""What the hosts declare alike: the protocol of ARC's paper."""

from typing import Any

from replaybench.spec.declare import GROWING, About, with_family

FAMILY = {
    "defaults": {
        "backbone": "google/vit-base-patch16-224",
        "input_size": 224,
        "freeze_backbone": True,
        "batch_size": 128,
        "epochs": 20,
        "lr": 1e-3,
        "momentum": 0.9,
        "weight_decay": 2e-4,
        "anytime": "none",
        "task_checkpoints": True,
    },
    "fixed": {**GROWING, "head": "linear"},
    "needs_tasks": True,
    "passes": 3,
}


def host(label: str, **own: Any) -> About:
    return with_family(label, FAMILY, own)
