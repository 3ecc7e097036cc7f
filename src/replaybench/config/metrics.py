"""How each metric is named, ranked and shown. A user's metrics are plugins."""

from dataclasses import dataclass
from typing import Any, Literal

from replaybench.errors import unknown
from replaybench.plugins import registry

Kind = Literal["accuracy", "points", "cost", "time", "other"]
"""What a metric measures. "points" is a difference of accuracies, in percentage points."""
Average = Literal["images", "tasks", "classes", "one class", "time", "changes"]
"""What counts equally in a mean over test images. `changes` are those of each earlier task."""


@dataclass(frozen=True)
class Metric:
    """The description of one metric."""

    heading: str
    """Its name in a table."""
    words: str
    """Its name on a figure's axis."""
    kind: Kind = "other"
    better: Literal["higher", "lower", None] = "higher"
    """None if no value is the best."""
    decimals: int = 1
    over: Average | None = None
    """What it averages over, which sets its sampling error. None if not over test images."""

    @property
    def is_ranked(self) -> bool:
        """Whether tables mark its best value."""
        return self.better is not None and self.kind not in ("cost", "time")


def _accuracy(heading: str, words: str, over: Average = "tasks") -> Metric:
    return Metric(heading, f"{words} (%)", "accuracy", over=over)


def _change(heading: str, words: str, better: Literal["higher", "lower"]) -> Metric:
    return Metric(heading, f"{words} (points)", "points", better, over="changes")


BUILT_IN = {
    "anytime_acc": _accuracy("AAA", "Averaged anytime accuracy", "time"),
    "final_acc": _accuracy("Acc.", "Final accuracy"),
    "final_acc_per_image": _accuracy("Acc. per image", "Final accuracy per image", "images"),
    "final_acc_per_class": _accuracy(
        "Acc. per class", "Final accuracy, mean over classes", "classes"
    ),
    "worst_class_acc": _accuracy("Worst class", "Final accuracy of the worst class", "one class"),
    "calibration_error": Metric(
        "ECE", "Expected calibration error (points)", better="lower", over="images"
    ),
    "incremental_acc": _accuracy("Incr. acc.", "Average incremental accuracy", "time"),
    "forgetting": _change("Forgetting", "Forgetting", "lower"),
    "forgetting_signed": _change("Signed forgetting", "Signed forgetting", "lower"),
    "backward_transfer": _change("BWT", "Backward transfer", "higher"),
    "forward_transfer": Metric("FWT", "Forward transfer (points)", over="changes"),
    "tflops": Metric("TFLOPs", "TFLOPs", "cost", "lower"),
    "tflops_measured": Metric("Measured TFLOPs", "Measured TFLOPs", "cost", "lower"),
    "memory_mb": Metric("Mem. (MB)", "Memory (MB)", "cost", "lower"),
    "peak_memory_mb": Metric("Peak mem. (MB)", "Peak GPU memory or RAM (MB)", "cost", "lower"),
    "labels_per_batch": Metric("Labels", "Distinct labels per batch", better=None, decimals=2),
    "drift_task2": Metric("Drift", "Mean drift in task 2", better="lower", decimals=3),
    "within_task_acc": _accuracy("Within task", "Final accuracy within the task"),
    "mislabelled": Metric("Mislabelled", "Mislabelled exemplars (%)", better="lower"),
    "run_seconds": Metric("Time (s)", "Training and selection (s)", "time", "lower"),
    "selection_seconds": Metric("Selection (s)", "Selection (s)", "time", "lower"),
    "eval_seconds": Metric("Evaluation (s)", "All evaluations (s)", "time", "lower"),
    "encoder_seconds": Metric("Encoder (s)", "Encoding, once (s)", "time", "lower"),
    "incremental_acc_per_image": _accuracy(
        "Incr. per image", "Incremental accuracy per image", "time"
    ),
    "learning_acc": _accuracy("Learning acc.", "Accuracy on a task just learned"),
    "budget_used": Metric("Budget used", "Budget used (%)", better=None),
    "newest_task_errors": Metric(
        "Errors to newest",
        "Old images' errors in the newest task (%)",
        better="lower",
        over="changes",
    ),
    "images_per_second": Metric("Images/s", "Test images per second", better=None, decimals=0),
    "retention_rate": Metric("Retained", "Images retained (%)", better=None),
    "retention_precision": Metric(
        "Rightly retained", "Retained images classified rightly (%)", better=None
    ),
    "correction_rate": Metric("Flagged", "Images flagged for correction (%)", better=None),
    "correction_precision": Metric(
        "Rightly flagged", "Flagged images that are old (%)", better=None
    ),
    "probe_acc": _accuracy("Probe acc.", "Linear probe's accuracy"),
}
ALIASES = {"Class-IL": "final_acc", "Task-IL": "within_task_acc"}
"""The usual names of two metrics. A table that uses one shows it as the heading."""


def every() -> dict[str, Metric]:
    """Return the built-in metrics and the user's, by name."""
    metrics = dict(BUILT_IN)
    for name, plugin in registry.every("metric").items():
        about = plugin.about
        better: Any = "lower" if about.lower_is_better else "higher"
        metrics[name] = Metric(about.label, about.label, "other", better, about.decimals)
    return metrics


def find(name: str) -> Metric:
    """Return the metric of this name, or raise an error that suggests one."""
    known = every()
    if name not in known:
        raise unknown("metric", name, known)
    return known[name]


def kind_of(name: str | None) -> Kind:
    """Return the kind of a built-in metric, or "other" for any other quantity."""
    return BUILT_IN[name].kind if name in BUILT_IN else "other"
