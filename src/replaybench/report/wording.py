"""How metrics and settings are named in tables and figures."""

from typing import Any

from replaybench.data.catalog import DATASETS
from replaybench.plan.studies import Values

METRICS = {  # heading, axis label, decimals
    "anytime_acc": ("AAA", "Averaged anytime accuracy (%)", 1),
    "final_acc": ("Acc.", "Final accuracy (%)", 1),
    "final_acc_per_image": ("Acc. per image", "Final accuracy per image (%)", 1),
    "incremental_acc": ("Incr. acc.", "Average incremental accuracy (%)", 1),
    "forgetting": ("Forgetting", "Forgetting (points)", 1),
    "forgetting_signed": ("Signed forgetting", "Signed forgetting (points)", 1),
    "backward_transfer": ("BWT", "Backward transfer (points)", 1),
    "tflops": ("TFLOPs", "TFLOPs", 1),
    "tflops_measured": ("TFLOPs made", "TFLOPs made", 1),
    "memory_mb": ("Mem. (MB)", "Memory (MB)", 1),
    "labels_per_batch": ("Labels", "Distinct labels per batch", 2),
    "drift_task2": ("Drift", "Mean drift in task 2", 3),
}
KEYS = {
    "method": "Method",
    "dataset": "Dataset",
    "buffer": "Buffer",
    "augment": "Aug.",
    "blurry.level": "Blur level",
    "later_fraction": "Share of later tasks",
}


def heading(key: str) -> str:
    return KEYS.get(key, key)


def spell(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key == "dataset" and value in DATASETS:
        return DATASETS[value].title
    if key == "later_fraction":
        return f"{100 * value:g}%"
    return "none" if value is None else str(value)


def describe(at: Values) -> str:
    """Such as "CIFAR-10, buffer 200, augmented"."""
    words = []
    for key, value in at.items():
        if key == "augment":
            words.append("augmented" if value else "not augmented")
        elif key in ("dataset", "method"):
            words.append(spell(key, value))
        else:
            words.append(f"{heading(key).lower()} {spell(key, value)}")
    return ", ".join(words)
