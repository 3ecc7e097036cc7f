"""Accuracy and forgetting, in percent, from the counts at each point; and what was kept."""

from typing import Any

import numpy as np

from replaybench.streams.stream import Stream


def summarise(
    points: list[dict[str, Any]], anytime: bool, by_class: bool = True, final_only: bool = False
) -> dict[str, Any]:
    correct, images, begun, sampled, ends = (
        np.array([point[key] for point in points])
        for key in ("correct", "images", "begun", "sampled", "task_end")
    )
    accuracy = np.where(images > 0, 100 * correct / np.maximum(images, 1), np.nan)
    weights = begun / begun.sum(1, keepdims=True)
    mean = np.nansum(accuracy * weights, 1)
    variance = np.nan_to_num(accuracy * (100 - accuracy)) / np.maximum(images - 1, 1) * sampled
    tasks = begun[-1]
    within = np.array(points[-1]["correct_within"])[tasks] / images[-1, tasks]
    one_end_per_task = begun[ends].sum(1).tolist() == list(range(1, tasks.sum() + 1))
    matrix = accuracy[ends][:, tasks] if one_end_per_task else accuracy[:0]
    per_image = 100 * (correct * begun).sum(1) / (images * begun).sum(1)
    earlier = np.flatnonzero(tasks)[:-1]
    errors = (images - correct)[-1, earlier].sum() if by_class else 0
    into_newest = np.array(points[-1]["into_newest"])[earlier].sum()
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
        "anytime_se": float(np.sqrt((variance * weights**2).sum()) / len(mean))
        if anytime
        else None,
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


def kept(ids: np.ndarray, labels: np.ndarray, stream: Stream, truth: np.ndarray) -> dict[str, Any]:
    """What a buffer holds, by the dataset's labels. `truth` has every training image's."""
    observed, classes = stream.class_order[labels], int(truth.max()) + 1
    return {
        "mislabelled": float(100 * np.mean(observed != truth[ids])) if len(ids) else None,
        "kept_per_class": np.bincount(observed, minlength=classes).tolist(),
        "stream_per_class": np.bincount(
            stream.class_order[stream.labels], minlength=classes
        ).tolist(),
    }


def forgetting(matrix: np.ndarray) -> dict[str, float | None]:
    """`matrix[t, j]` is the accuracy on task j after task t. The last task is never counted."""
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
