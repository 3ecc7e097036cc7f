"""The declarations that the methods of one paper's protocol have in common."""

from typing import Any

from replaybench.plan.declare import NO_BUFFER, About

GROWING = {"predict_over": "seen", "warm_first_task": False}
EFC_ON_CIFAR = {
    "backbone": "resnet18", "class_order": "shuffled", "augment": True, "crop_area": 0.08,
    "normalize": "dataset", "batch_size": 64, "epochs": 100, "optimizer": "adam", "lr": 1e-4,
    "weight_decay": 2e-4, "anytime": "none",
}  # fmt: skip
DIET_AT_32_PX = {
    "backbone": "vit_mini", "pooling": "patches", "augment": True, "normalize": "imagenet",
    "batch_size": 64, "budget_steps": 40, "optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.05,
    "anytime": "none",
}  # fmt: skip
ARC_HOST = {
    "backbone": "google/vit-base-patch16-224", "input_size": 224, "freeze_backbone": True,
    "batch_size": 128, "epochs": 20, "lr": 1e-3, "momentum": 0.9, "weight_decay": 2e-4,
    "anytime": "none", "task_checkpoints": True,
}  # fmt: skip


def exemplar_free(label: str, **own: Any) -> About:
    fixed = {**NO_BUFFER, **GROWING, "head": "bias_free"}
    shared = {"uses": ("first_task",), "needs_tasks": True, "sees_segment": True}
    return _about(label, EFC_ON_CIFAR, fixed, shared | own)


def on_a_budget(label: str, **own: Any) -> About:
    fixed = {**NO_BUFFER, **GROWING, "head": "linear", "head_lr": None}
    fixed |= {"epochs": 1, "max_steps": None}
    return _about(label, DIET_AT_32_PX, fixed, {"uses": ("budget",), "budgeted": True} | own)


def host(label: str, **own: Any) -> About:
    return _about(label, ARC_HOST, {**GROWING, "head": "linear"}, {"needs_tasks": True} | own)


def _about(
    label: str, defaults: dict[str, Any], fixed: dict[str, Any], fields: dict[str, Any]
) -> About:
    defaults, fixed = defaults | fields.pop("defaults", {}), fixed | fields.pop("fixed", {})
    fields.setdefault("passes", 3)
    return About(label, defaults, fixed, **fields)
