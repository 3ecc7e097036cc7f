"""Gather the results that a finished run's record holds. docs/formats.md lists them."""

import json
from typing import Any

import numpy as np

from replaybench.engine import export, metrics
from replaybench.engine.run_state import RunState


def results_of(run: RunState) -> dict[str, Any]:
    """Return a finished run's accuracies, counts, times, costs and curves."""
    s, stream, progress = run.settings, run.stream, run.progress
    points = run.evaluator.settle()
    held = run.method.memory()
    tasks, classes = len(stream.task_starts), len(stream.class_order)
    labels = progress.distinct_labels
    return {
        **metrics.summarise(
            points, s.scored_within_tasks, stream.by_class, run.schedule.final_only
        ),
        "task_classes": [
            stream.class_order[stream.class_tasks == j].tolist() for j in range(tasks)
        ],
        "steps": progress.steps,
        "samples_seen": progress.samples,
        "labels_per_batch": labels / progress.steps if labels else None,
        "budget_used": run.schedule.budget_used,
        "scored_images": len(stream.scored_ids),
        "scored_per_task": np.bincount(stream.scored_tasks, minlength=tasks).tolist(),
        "scored_per_class": np.bincount(stream.scored_labels, minlength=classes).tolist(),
        "validation_labels": len(stream.scored_ids) if s.split == "validation" else None,
        **metrics.of_buffer(held.ids, held.labels, stream, run.true_labels),
        **_times(run),
        **metrics.of_predictions(run.evaluator.predictions),
        **run.ledger.costs(progress.samples, len(points)),
        **run.curves.results(),
        "encoder_seconds": run.features.seconds if run.features else None,
        "peak_memory_mb": run.peak_memory.megabytes,
        "weights_sha256": export.digest_of(run.method, run.needs_method_to_load),
    }


def _times(run: RunState) -> dict[str, float | None]:
    """Return the run's times. On a shared GPU, those that tables show are None."""
    training, selection = run.progress.train_seconds, run.method.buffer.selection_seconds
    return {
        "train_seconds": round(training, 3),
        "selection_seconds": None if run.sharing else round(selection, 3),
        "run_seconds": None if run.sharing else round(training + selection, 3),
        "eval_seconds": round(run.progress.eval_seconds, 3),
    }


def as_json(value: Any) -> Any:
    """Convert arrays and tensors within a value to lists, and infinities and NaN to None."""
    text = json.dumps(value, default=lambda each: each.tolist())
    return json.loads(text, parse_constant=lambda _: None)
