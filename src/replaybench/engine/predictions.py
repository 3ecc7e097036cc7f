"""What a run made of each held-out image at its end, and the metrics that follow from that."""

import statistics
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.streams.stream import Stream

CALIBRATION_BINS = 15


def predictions(stream: Stream, rows: np.ndarray, scores: Tensor) -> dict[str, np.ndarray]:
    """By the dataset's labels. `scores` are by rank, and minus infinity for a barred class."""
    logs = scores.float().cpu().nan_to_num(-torch.inf, neginf=-torch.inf).log_softmax(1)
    order, by_label = stream.class_order, np.argsort(stream.class_order)
    rising = np.argsort(stream.scored_ids[rows])
    rows, logs = rows[rising], logs[rising]
    return {
        "image": stream.scored_ids[rows],
        "task": stream.scored_tasks[rows],
        "label": order[stream.scored_labels[rows]],
        "predicted": order[scores.argmax(1).cpu().numpy()[rising]],
        "confidence": logs.amax(1).exp().nan_to_num().numpy(),
        "classes": order[by_label],
        "log_probabilities": logs[:, by_label].half().numpy(),
    }


def by_class(found: dict[str, np.ndarray]) -> dict[str, Any]:
    right, confidence = found["label"] == found["predicted"], found["confidence"].astype(float)
    counts = np.bincount(found["label"])
    shares = 100 * np.bincount(found["label"], right)[counts > 0] / counts[counts > 0]
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(int).clip(1)
    return {
        "final_acc_per_class": statistics.fmean(shares),
        "worst_class_acc": float(shares.min()),
        "calibration_error": float(
            100 * abs(np.bincount(bins, right - confidence)).sum() / len(right)
        ),
    }
