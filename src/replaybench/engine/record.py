"""What a run counts as it goes, and the results that its record holds."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from replaybench.core.method import Method
from replaybench.core.schedules import Streamed
from replaybench.engine.metrics import kept, summarise


@dataclass
class Progress:
    segment: int = 0
    begun: bool = False
    """Whether the method has been told of this segment."""
    segment_steps: int = 0
    steps: int = 0
    closing_steps: int = 0
    """Those that `end_segment` took."""
    samples: int = 0
    distinct_labels: int = 0
    train_seconds: float = 0.0
    eval_seconds: float = 0.0


def results_of(
    method: Method,
    schedule: Streamed,
    progress: Progress,
    points: list[dict[str, Any]],
    truth: np.ndarray,
) -> dict[str, Any]:
    """`points` are the evaluator's, and `truth` has each training image's label."""
    s, stream, held = method.settings, schedule.stream, method.memory()
    tasks, selection_seconds = range(len(stream.task_starts)), method.buffer.selection_seconds
    labels, classes = progress.distinct_labels, len(stream.class_order)
    return {
        **summarise(points, s.scored_within_tasks, stream.by_class, schedule.final_only),
        "task_classes": [stream.class_order[stream.class_tasks == j].tolist() for j in tasks],
        "steps": progress.steps,
        "samples_seen": progress.samples,
        "labels_per_batch": labels / progress.steps if labels else None,
        "budget_used": schedule.budget_used,
        "scored_images": len(stream.scored_ids),
        "scored_per_task": np.bincount(stream.scored_tasks, minlength=len(tasks)).tolist(),
        "scored_per_class": np.bincount(stream.scored_labels, minlength=classes).tolist(),
        "validation_labels": len(stream.scored_ids) if s.split == "validation" else None,
        **kept(held.ids, held.labels, stream, truth),
        "train_seconds": round(progress.train_seconds, 3),
        "selection_seconds": round(selection_seconds, 3),
        "run_seconds": round(progress.train_seconds + selection_seconds, 3),
        "eval_seconds": round(progress.eval_seconds, 3),
    }


def as_plain(value: Any) -> Any:
    """Arrays and tensors as lists, and None for what is not finite."""
    text = json.dumps(value, default=lambda each: each.tolist())
    return json.loads(text, parse_constant=lambda _: None)
