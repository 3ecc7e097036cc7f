"""Runs that start from another's weights: a pretraining, a shared first task, or a host."""

from typing import Any, Literal

from replaybench.plan import parts
from replaybench.plan.resolve import ADAPTER_KEYS
from replaybench.plan.settings import STREAM_KEYS, Settings

MODEL_KEYS = (
    *("image_size", "input_size", "center_crop", "normalize", "precision", "backbone"),
    *("pretrained", "backbone_weights", "augment", "flip", "crop_padding", "mask_ratio"),
    *("unlabelled_crop_area",),
)
FIRST_TASK_KEYS = (
    *(*STREAM_KEYS, *MODEL_KEYS, "dataset", "crop_area", "batch_size", "pooling"),
    *("pretrain_dataset", "encoder", "encoder_size", "encoder_weights", "encoder_precision"),
)


def parent_role(settings: Settings) -> Literal["host", "first_task", "mae"] | None:
    if settings.adapter != "none" and settings.test_mode != "carry_over":
        return "host"
    if "first_task" in parts.find("method", settings.method).about.uses:
        return "first_task"
    return "mae" if settings.pretrain_dataset else None


def parent_settings(settings: Settings) -> dict[str, Any] | None:
    """Only what can change the parent's weights is passed on, so that most runs share one."""
    flat, role = settings.flat(), parent_role(settings)
    if role == "host":
        kept = {key: value for key, value in flat.items() if key not in ADAPTER_KEYS}
        return kept | {"adapter": "none", "task_checkpoints": True}
    if role is None:
        return None
    keys, owners = MODEL_KEYS, ["mae", settings.backbone]
    if role == "first_task":
        keys, owners = FIRST_TASK_KEYS, [*owners, "first_task"]  # type: ignore[assignment]
    given = {k: v for k, v in flat.items() if k in keys or k.rpartition(".")[0] in owners}
    if role == "mae":
        given |= {"dataset": settings.pretrain_dataset, "crop_area": settings.unlabelled_crop_area}
    return given | {"method": role}
