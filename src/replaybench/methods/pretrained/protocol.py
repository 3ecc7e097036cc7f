"""The defaults of the methods on a pretrained backbone: the protocol of ARC's paper."""

from typing import Any

from replaybench.declare import GROWING, NO_BUFFER, About
from replaybench.plugins.declarations import with_family

FAMILY = {
    "defaults": {
        "backbone": "timm/vit_base_patch16_224.augreg_in21k_ft_in1k",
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
    """Return a method's `About`, with these defaults under its `own` declarations."""
    return with_family(label, FAMILY, own)


def prompt_host(label: str, defaults: dict[str, Any], tiny: dict[str, Any], **own: Any) -> About:
    """Return the `About` of a method that learns prefixes, trained as in CODA-Prompt's code."""
    usual = {
        "augment": True,
        "crop_area": 0.08,
        "crop_padding": 0,
        "optimizer": "adam",
        "weight_decay": 0.0,
    }
    return host(
        label,
        defaults=usual | defaults,
        fixed=NO_BUFFER | {"freeze_backbone": False, "prompt_pool": 0},
        tiny={"backbone": "vit_nano"} | tiny,
        provides=("prompts",),
        needs_images=True,
        within_task=True,
        passes=4,
        **own,
    )
