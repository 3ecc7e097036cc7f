"""The defaults of the methods on frozen features: a pretrained ViT-B/16, and no optimiser."""

from typing import Any

from replaybench.declare import GROWING, NO_BUFFER, About
from replaybench.plugins.declarations import with_family

NO_STEPS = {"batch_size": 10, "epochs": 1, "max_steps": None, "anytime_every": 10}
NO_OPTIMIZER = {"optimizer": "sgd", "lr": 0.1, "head_lr": None, "momentum": 0, "weight_decay": 0}
FAMILY = {
    "defaults": {
        "backbone": "features",
        "encoder": "timm/vit_base_patch16_224.augreg_in21k",
        "anytime": "none",
    },
    "fixed": GROWING
    | NO_BUFFER
    | NO_STEPS
    | NO_OPTIMIZER
    | {"head": "linear", "freeze_backbone": True, "repeats": 1},
    "schedule": "per_task",
    "tiny": {"backbone": "features", "encoder": "pixels", "encoder_size": 4, "augment": False},
}


def on_frozen_features(label: str, **own: Any) -> About:
    """Return a method's `About`, with these defaults under its `own` declarations."""
    return with_family(label, FAMILY, own)
