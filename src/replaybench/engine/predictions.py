"""A run's final prediction for each held-out image, as the arrays of its predictions file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.batches import Batch
from replaybench.streams.stream import Stream
from replaybench.util.files import replacing

FORMAT = 1


def from_scores(stream: Stream, rows: np.ndarray, scores: Tensor) -> dict[str, np.ndarray]:
    """Return the predictions, sorted by image and in the dataset's own labels.

    Args:
        stream: The run's stream.
        rows: Positions `[n]` among the stream's held-out images.
        scores: `[n, classes]`, in the run's class order. A class that may not be predicted has
            minus infinity.
    """
    by_image = np.argsort(stream.scored_ids[rows])
    order = stream.class_order
    by_label = np.argsort(order)
    logs = scores.float().cpu().nan_to_num(-torch.inf, neginf=-torch.inf).log_softmax(1)
    rows, logs = rows[by_image], logs[by_image]
    return {
        "image": stream.scored_ids[rows],
        "task": stream.scored_tasks[rows],
        "label": order[stream.scored_labels[rows]],
        "predicted": order[scores.argmax(1).cpu().numpy()[by_image]],
        "confidence": logs.amax(1).exp().nan_to_num().numpy(),
        "classes": order[by_label],
        "log_probabilities": logs[:, by_label].half().numpy(),
    }


def save(
    file: Path, found: dict[str, np.ndarray], held: Batch, stream: Stream, true_labels: np.ndarray
) -> None:
    """Write what `from_scores` has found, and the samples that the method holds, as an .npz."""
    arrays: dict[str, Any] = {
        "buffer_image": held.ids,
        "buffer_label": stream.class_order[held.labels],
        "buffer_true_label": true_labels[held.ids],
        "format": FORMAT,
        **found,
    }
    with replacing(file) as partial, partial.open("wb") as opened:
        np.savez(opened, **arrays)
