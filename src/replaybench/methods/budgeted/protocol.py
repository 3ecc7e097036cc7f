"""The defaults of the methods on a budget: DietCL's protocol, for images of 32 px."""

from typing import Any

from replaybench.declare import GROWING, NO_BUFFER, About, Settings
from replaybench.plugins.declarations import with_family
from replaybench.settings import sizes

DIET_AT_32_PX = {
    "backbone": "vit_mini",
    "pooling": "patches",
    "augment": True,
    "normalize": "imagenet",
    "batch_size": 64,
    "budget_steps": 40,
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 0.05,
    "anytime": "none",
}


def refuse(s: Settings, classes: int) -> str | None:
    """Return an error message if the batch size, capacity or mixing cannot work."""
    if s.batch_size < 3:
        return (
            f"'batch_size' cannot be {s.batch_size}: {s.method} shares it among up to three "
            "sources. Use at least 3."
        )
    if (s.options["budget.capacity"] or s.tasks) < s.tasks:
        return f"'budget.capacity' must give each of the {s.tasks} tasks a slot. Raise it."
    if s.backbone == sizes.CACHED and s.options["budget.mixing"]:
        return "stored features cannot be mixed. Set 'budget.mixing: false'."
    return None


FAMILY = {
    "defaults": DIET_AT_32_PX,
    "fixed": {
        **NO_BUFFER,
        **GROWING,
        "head": "linear",
        "head_lr": None,
        "epochs": 1,
        "max_steps": None,
    },
    "uses": ("budget",),
    "schedule": "budgeted",
    "passes": 3,
    "refuse": refuse,
    "tiny": {"backbone": "vit_nano", "label_rate": 0.3, "budget_steps": 3, "lr": 1e-3},
}


def on_a_budget(label: str, **own: Any) -> About:
    """Return a method's `About`, with these defaults under its `own` declarations."""
    return with_family(label, FAMILY, own)
