"""Estimate the sampling error that a finite test set gives a metric, and detect chance level."""

from collections.abc import Sequence
from statistics import fmean

from replaybench.config import metrics
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.report.stats.record_metrics import EVEN_TEST_SETS, Record
from replaybench.settings.stream import REPEATS

NORMAL_95 = 1.96


def binomial_variance(accuracy: float, images: float) -> float:
    """Return the variance, in squared points, of an accuracy in percent measured on `images`.

    One right and one wrong answer are added (Agresti and Caffo), so 0% and 100% are not certain.
    """
    share = (min(max(accuracy / 100, 0), 1) * images + 1) / (images + 2)
    return 100**2 * share * (1 - share) / (images + 2)


def metric_variance(run: Run, record: Record, name: str, value: float) -> float:
    """Return the variance that drawing another test set would give a metric whose mean is `value`.

    A metric that is no average over images is known to half of its last printed digit, and a cost
    exactly.
    """
    metric = metrics.find(name)
    if metric.over is None:
        return 0 if metric.kind == "cost" else (0.5 * 10**-metric.decimals) ** 2
    worst_case = 50
    accuracy = value if metric.kind == "accuracy" else worst_case
    return binomial_variance(accuracy, _effective_images(run, record, metric.over))


def _effective_images(run: Run, record: Record, over: metrics.Average) -> float:
    """Return how many equally weighted images would measure this kind of average as precisely."""
    per_task, per_class = _test_sizes(run, record)
    by_task = _effective_size(per_task)
    images = {
        "images": sum(per_task),
        "tasks": by_task,
        "classes": _effective_size(per_class),
        "one class": min(per_class),
        "time": by_task / 2,  # early tasks weigh more, which at most doubles the variance
        "changes": by_task / 2 * max(1, len(per_task) - 1) / len(per_task),
    }[over]
    if REPEATS in registry.find("scenario", run.settings.scenario).about.provides:
        return images / len(record["task_classes"])  # every task shows the same images
    return images


def _effective_size(sizes: Sequence[float]) -> float:
    """Return the images, in equal groups, that would give a mean over groups the same variance."""
    return len(sizes) ** 2 / sum(1 / size for size in sizes) if all(sizes) else 0


def _test_sizes(run: Run, record: Record) -> tuple[list[float], list[float]]:
    """Return the number of test images of each task, and of each class, that the run saw.

    Where an early record does not list them, they are taken to be equally many.
    """
    tasks, classes = record["task_classes"], sum(map(len, record["task_classes"]))
    total = record.get("scored_images") or _usual_test_images(run)
    per_task = record.get("scored_per_task") or [total / len(tasks)] * len(tasks)
    per_class = record.get("scored_per_class") or [total / classes] * classes
    seen = _tasks_seen(run, record)
    per_task, per_class = per_task[: len(seen)], per_class[: sum(map(len, seen))]
    return [n for n in per_task if n] or [1], [n for n in per_class if n] or [1]


def _usual_test_images(run: Run) -> float:
    """Return the size of the test set for the earliest records, which do not give it.

    Where it is unknown, a tenth of the training set is, if anything, too few.
    """
    settings, source = run.settings, run.source
    is_known = settings.dataset in EVEN_TEST_SETS and settings.split == "test"
    per_class = (10_000 if is_known else source.train_images / 10) / source.classes
    per_class = min(per_class, settings.test_per_class or per_class)
    return per_class * (settings.classes or source.classes)


def _tasks_seen(run: Run, record: Record) -> Sequence[list[int]]:
    return record["task_classes"][: run.settings.stop_after_task]


def has_collapsed(run: Run, record: Record) -> bool:
    """Return whether a run's final accuracy is not significantly above that of guessing.

    That covers a run that gives every image one class, since its mean over classes is chance.
    """
    sizes = [len(classes) for classes in _tasks_seen(run, record) if classes]
    by_task = by_class = 100 / sum(sizes)
    if run.settings.predict_over == "task":
        by_task, by_class = fmean(100 / size for size in sizes), by_class * len(sizes)
    for name, chance in ("final_acc", by_task), ("final_acc_per_class", by_class):
        margin = NORMAL_95 * metric_variance(run, record, name, chance) ** 0.5
        if record.get(name) is not None and record[name] <= chance + margin < 100:
            return True
    return False
