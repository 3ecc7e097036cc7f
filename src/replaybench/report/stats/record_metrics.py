"""Read metrics and curves from a run's record."""

import math
from typing import Any

Record = dict[str, Any]
"""A run's results, as docs/formats.md describes them."""
EVEN_TEST_SETS = "cifar10", "cifar100", "tiny_imagenet"
"""Each has 10,000 test images, equally many of every class."""


def metric_of(record: Record, metric: str) -> float | None:
    """Return a record's value of a metric, or None if it has none or the protocol decides it."""
    if fixed_by_protocol(record, metric):
        return None
    if metric == "forward_transfer":
        return _forward_transfer(record)
    if metric == "eval_seconds" and record.get("run_seconds") is None:  # it shared a GPU
        return None
    if metric == "final_acc_per_class" and metric not in record:  # as the earliest records lack it
        data = record["provenance"]["data"]
        is_even = record["settings"]["dataset"] in EVEN_TEST_SETS and not data["variant"]
        return record.get("final_acc_per_image") if is_even else None
    holders = record.get("measures", {}), record, *record["probes"].values()
    return next((holder[metric] for holder in holders if metric in holder), None)


def fixed_by_protocol(record: Record, metric: str) -> str | None:
    """Return why every method has the same value of a metric under this run's protocol, if so."""
    within_task = record["settings"].get("predict_over") == "task"
    tasks = record["task_classes"]
    if metric == "forward_transfer" and all(tasks) and not within_task:
        return "a class is not predicted before it is learned, unless 'predict_over' is task"
    if metric == "newest_task_errors" and within_task:
        return "with 'predict_over: task', no image is given a class of another task"
    if metric == "within_task_acc" and all(len(classes) == 1 for classes in tasks):
        return "each task has one class"
    if metric == "mislabelled" and not record["settings"].get("label_noise"):
        return "there is no 'label_noise'"
    return None


def _forward_transfer(record: Record) -> float | None:
    """Return the mean accuracy on each task just before it is learned, less that of guessing."""
    matrix, tasks = record["acc_matrix"], record["task_classes"]
    if record.get("learning_acc") is None or len(matrix) < 2:
        return None
    within_task = record["settings"].get("predict_over") == "task"
    gains = []
    for task in range(1, len(matrix)):
        if (before := matrix[task - 1][task]) is None:
            return None
        choices = len(tasks[task]) if within_task else sum(map(len, tasks))
        gains.append(before - 100 / choices)
    return sum(gains) / len(gains)


def thinned(length: int, task_ends: list[int], most: int) -> list[int]:
    """Return the indices of at most `most` evenly spaced points of a curve, and its task ends."""
    points = {*range(0, length, math.ceil(length / most)), *task_ends}
    return sorted(point for point in points if point < length)
