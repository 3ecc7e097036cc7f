"""Compute a run's metrics, in percent. docs/analysis.md defines each of them."""

import statistics
from typing import Any

import numpy as np

from replaybench.streams.stream import Stream

CALIBRATION_BINS = 15


def summarise(
    points: list[dict[str, Any]], anytime: bool, by_class: bool = True, final_only: bool = False
) -> dict[str, Any]:
    """Return the accuracies, forgetting and accuracy curve of a run's evaluations.

    Args:
        points: The counts of each evaluation, from `Evaluator.settle`.
        anytime: Whether the run was also evaluated within tasks.
        by_class: Whether each task has classes of its own.
        final_only: Whether only the end of the run was evaluated.
    """

    def column(key: str) -> np.ndarray:
        return np.array([point[key] for point in points])

    # These are [points, tasks].
    correct, images, begun = column("correct"), column("images"), column("begun")
    accuracy = np.where(images > 0, 100 * correct / np.maximum(images, 1), np.nan)
    weights = begun / begun.sum(1, keepdims=True)
    variance = np.nan_to_num(accuracy * (100 - accuracy)) / np.maximum(images - 1, 1)
    variance *= column("sampled")
    # These are [points].
    ends = column("task_end")
    mean = np.nansum(accuracy * weights, 1)
    per_image = 100 * (correct * begun).sum(1) / (images * begun).sum(1)

    tasks = begun[-1]  # a mask of those that the run has reached
    within = np.array(points[-1]["correct_within"])[tasks] / images[-1, tasks]
    one_end_per_task = begun[ends].sum(1).tolist() == list(range(1, tasks.sum() + 1))
    matrix = accuracy[ends][:, tasks] if one_end_per_task else accuracy[:0]
    earlier = np.flatnonzero(tasks)[:-1]
    errors = (images - correct)[-1, earlier].sum() if by_class else 0
    into_newest = np.array(points[-1]["into_newest"])[earlier].sum()
    anytime_se = np.sqrt((variance * weights**2).sum()) / len(mean)
    return {
        "final_acc": float(mean[-1]),
        "final_acc_per_image": float(per_image[-1]),
        "within_task_acc": float(100 * within.mean()) if by_class else None,
        "incremental_acc": None if final_only else float(mean[ends].mean()),
        "incremental_acc_per_image": None if final_only else float(per_image[ends].mean()),
        "learning_acc": float(matrix.diagonal().mean()) if len(matrix) else None,
        "newest_task_errors": float(100 * into_newest / errors) if errors else None,
        **points[-1].get("measures", {}),
        "anytime_acc": float(mean.mean()) if anytime else None,
        "anytime_se": float(anytime_se) if anytime else None,
        **forgetting(matrix),
        "acc_matrix": _with_gaps(accuracy[ends]),
        "curve": {
            "step": [point["step"] for point in points],
            "samples": [point["samples"] for point in points],
            "task": [int(np.flatnonzero(row)[-1]) for row in begun],
            "task_end": np.flatnonzero(ends).tolist(),
            "acc": mean.round(3).tolist(),
            "task_acc": _with_gaps(accuracy.round(2)),
        },
    }


def _with_gaps(matrix: np.ndarray) -> list[list[float | None]]:
    return [[None if np.isnan(value) else value for value in row] for row in matrix.tolist()]


def of_predictions(found: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the per-class accuracies and the calibration error of the final predictions."""
    right = found["label"] == found["predicted"]
    confidence = found["confidence"].astype(float)
    counts = np.bincount(found["label"])
    accuracies = 100 * np.bincount(found["label"], right)[counts > 0] / counts[counts > 0]
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(int).clip(1)
    gaps = abs(np.bincount(bins, right - confidence))
    return {
        "final_acc_per_class": statistics.fmean(accuracies),
        "worst_class_acc": float(accuracies.min()),
        "calibration_error": float(100 * gaps.sum() / len(right)),
    }


def of_buffer(
    ids: np.ndarray, labels: np.ndarray, stream: Stream, true_labels: np.ndarray
) -> dict[str, Any]:
    """Count the stored and streamed samples by class, and the share stored with wrong labels."""
    stored = stream.class_order[labels]  # in the dataset's labels
    streamed = stream.class_order[stream.labels]
    classes = int(true_labels.max()) + 1
    return {
        "mislabelled": float(100 * np.mean(stored != true_labels[ids])) if len(ids) else None,
        "kept_per_class": np.bincount(stored, minlength=classes).tolist(),
        "stream_per_class": np.bincount(streamed, minlength=classes).tolist(),
    }


def forgetting(matrix: np.ndarray) -> dict[str, float | None]:
    """Return the forgetting and the backward transfer, as means over all tasks but the last.

    `matrix[t, j]` is the accuracy on task j after task t.
    """
    tasks = matrix.shape[1]
    if tasks < 2 or len(matrix) != tasks:
        return dict.fromkeys(("forgetting", "forgetting_signed", "backward_transfer"))
    final = matrix[-1, :-1]
    best_earlier = np.array([matrix[j:-1, j].max() for j in range(tasks - 1)])
    return {
        "forgetting": float(np.maximum(best_earlier - final, 0).mean()),
        "forgetting_signed": float((best_earlier - final).mean()),
        "backward_transfer": float((final - matrix.diagonal()[:-1]).mean()),
    }
