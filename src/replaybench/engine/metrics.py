"""Accuracy and forgetting, in percent, from the counts at each evaluation point."""

from typing import Any

import numpy as np


def summarise(points: list[dict[str, Any]], anytime: bool) -> dict[str, Any]:
    correct, images, begun, sampled, ends = (
        np.array([point[key] for point in points])
        for key in ("correct", "images", "begun", "sampled", "task_end")
    )
    accuracy = np.where(images > 0, 100 * correct / np.maximum(images, 1), np.nan)
    weights = begun / begun.sum(1, keepdims=True)
    mean = np.nansum(accuracy * weights, 1)
    variance = np.nan_to_num(accuracy * (100 - accuracy)) / np.maximum(images - 1, 1) * sampled
    tasks = begun[-1]
    return {
        "final_acc": float(mean[-1]),
        "final_acc_per_image": float(100 * correct[-1, tasks].sum() / images[-1, tasks].sum()),
        "incremental_acc": float(mean[ends].mean()),
        "anytime_acc": float(mean.mean()) if anytime else None,
        "anytime_se": float(np.sqrt((variance * weights**2).sum()) / len(mean))
        if anytime
        else None,
        **forgetting(accuracy[ends][:, tasks]),
        "acc_matrix": accuracy[ends].tolist(),
        "curve": {
            "step": [point["step"] for point in points],
            "samples": [point["samples"] for point in points],
            "task": [int(np.flatnonzero(row)[-1]) for row in begun],
            "task_end": np.flatnonzero(ends).tolist(),
            "acc": mean.round(3).tolist(),
            "task_acc": [
                [None if np.isnan(a) else a for a in row] for row in accuracy.round(2).tolist()
            ],
        },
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
