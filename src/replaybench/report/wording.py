"""How metrics and settings are named in tables and figures."""

from typing import Any

from replaybench.plan.studies import Values
from replaybench.spec import parts
from replaybench.spec.catalog import DATASETS
from replaybench.spec.settings import Settings

METRICS = {  # heading, axis label, decimals
    "anytime_acc": ("AAA", "Averaged anytime accuracy (%)", 1),
    "final_acc": ("Acc.", "Final accuracy (%)", 1),
    "final_acc_per_image": ("Acc. per image", "Final accuracy per image (%)", 1),
    "incremental_acc": ("Incr. acc.", "Average incremental accuracy (%)", 1),
    "forgetting": ("Forgetting", "Forgetting (points)", 1),
    "forgetting_signed": ("Signed forgetting", "Signed forgetting (points)", 1),
    "backward_transfer": ("BWT", "Backward transfer (points)", 1),
    "forward_transfer": ("FWT", "Forward transfer (points)", 1),
    "tflops": ("TFLOPs", "TFLOPs", 1),
    "tflops_measured": ("Measured TFLOPs", "Measured TFLOPs", 1),
    "memory_mb": ("Mem. (MB)", "Memory (MB)", 1),
    "labels_per_batch": ("Labels", "Distinct labels per batch", 2),
    "drift_task2": ("Drift", "Mean drift in task 2", 3),
    "within_task_acc": ("Within task", "Final accuracy within the task (%)", 1),
    "mislabelled": ("Mislabelled", "Mislabelled exemplars (%)", 1),
    "run_seconds": ("Time (s)", "Training and selection (s)", 1),
    "selection_seconds": ("Selection (s)", "Selection (s)", 1),
    "encoder_seconds": ("Encoder (s)", "Encoding, once (s)", 1),
    "incremental_acc_per_image": ("Incr. per image", "Incremental accuracy per image (%)", 1),
    "learning_acc": ("Learning acc.", "Accuracy on a task just learned (%)", 1),
    "budget_used": ("Budget used", "Budget used (%)", 1),
    "newest_task_errors": ("Errors to newest", "Old images' errors in the newest task (%)", 1),
    "images_per_second": ("Images/s", "Test images per second", 0),
    "retention_rate": ("Retained", "Images retained (%)", 1),
    "retention_precision": ("Rightly retained", "Retained images classified rightly (%)", 1),
    "correction_rate": ("Flagged", "Images flagged for correction (%)", 1),
    "correction_precision": ("Rightly flagged", "Flagged images that are old (%)", 1),
    "probe_acc": ("Probe acc.", "Linear probe's accuracy (%)", 1),
}


def heading(key: str) -> str:
    field = Settings.model_fields.get(key) or parts.option_fields().get(key)
    return field.title if field and field.title else key


def spell(key: str, value: Any) -> str:
    if (
        isinstance(value, list)
        and key not in ("class_order", "task_classes", "probes")
        and "." not in key
    ):
        return " or ".join(spell(key, each) for each in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key == "dataset" and value in DATASETS:
        return DATASETS[value].title
    if key in ("selector", "adapter") and value != "none":
        return parts.find(key, value).about.label
    if key in ("test_order", "test_mode"):
        return value.replace("_", " ")
    if key in ("later_fraction", "label_noise", "label_rate"):
        return f"{100 * value:g}%"
    return "none" if value is None else str(value)


def describe(at: Values) -> str:
    """Such as "CIFAR-10, buffer 200, augmented"."""
    words = []
    for key, value in at.items():
        if key == "augment":
            words.append("augmented" if value else "not augmented")
        elif key == "imbalance":
            if value != 1:
                words.append(f"imbalance {value:g}")
            elif not at.get("label_noise"):
                words.append("balanced")
        elif key == "label_noise":
            if value:
                words.append(f"{spell(key, value)} label noise")
        elif key == "first_classes":
            words.append(f"first task of {value}" if value else "cold start")
        elif key in ("tasks", "budget_steps", "label_rate"):
            words.append(f"{spell(key, value)} {heading(key).lower()}")
        elif key == "adapter" and value == "none":
            words.append("no adapter")
        elif key in ("dataset", "method", "selector", "adapter", "test_order", "test_mode"):
            words.append(spell(key, value))
        else:
            words.append(f"{heading(key).lower()} {spell(key, value)}")
    return ", ".join(words)
