"""The data, and the order in which it arrives."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from replaybench.settings.field import Condition, Declarations, setting
from replaybench.settings.options import BaseOptions
from replaybench.settings.sizes import CACHED

# What a scenario may provide.
BOUNDARIES = "task boundaries"  # its segments are its tasks, and each brings new classes
SEGMENTS = "several segments"
CLASS_TASKS = "tasks of classes"  # an image's class decides its task
DOMAINS = "a task per domain"
REPEATS = "every image in each task"  # in task t, image i of n has the id t * n + i

ON_TEST_SPLIT = Condition(lambda s, _: s.split == "test", "on the validation split", resets=False)
SPLIT_AT_OTHER_SIZE = Condition(
    lambda s, declared: declared.dataset.drawn and s.split_size != s.image_size,
    "where it equals 'image_size', or the data has its own test split",
)
MAX_TASKS = 10_000


class StreamSettings(BaseOptions):
    """The settings that choose the data and split it into tasks."""

    dataset: str = setting(
        "cifar10",
        "A built-in dataset's name, or the path of your own.",
        "tasks",
        heading="Dataset",
        is_path=True,
    )
    image_size: int = setting(
        32,
        "The size at which images are cached, in pixels: by default the dataset's. For a path it "
        "is 32, or a pretrained model's input size if the images are that large.",
        "network",
        ge=9,
        le=1024,
    )  # below 9, the last map is 1x1
    split_size: int | None = setting(
        None,
        "If we draw the test split: use the split and order of this `image_size`. A study of "
        "several sizes sets it, so that all share their test images.",
        "network",
        SPLIT_AT_OTHER_SIZE,
        ge=9,
        le=1024,
    )
    split: Literal["test", "validation"] = setting(
        "test",
        "The split to evaluate on. `validation` is the last tenth of each class's training images.",
        "stream",
    )
    train_per_class: PositiveInt | None = setting(
        None, "Training images per class, at most.", "stream"
    )
    test_per_class: PositiveInt | None = setting(
        None, "Test images per class, at most.", "stream", ON_TEST_SPLIT
    )
    classes: int | None = setting(
        None, "Use only this many classes, the first in `class_order`.", "stream", ge=2
    )

    scenario: str = setting(
        "disjoint", "The order of the stream. `disjoint` is class-incremental (Class-IL).", "stream"
    )
    tasks: PositiveInt = setting(
        5,
        "The number of tasks: by default the dataset's, or for a path one per two classes, up to "
        "5. Leftover classes go to the first tasks.",
        "stream",
        heading="Tasks",
        le=MAX_TASKS,
    )
    first_classes: PositiveInt | None = setting(
        None,
        "Classes in the first (base) task. The other tasks share the rest equally.",
        "stream",
        heading="First task's classes",
    )
    task_classes: list[list[NonNegativeInt]] | None = setting(
        None,
        "Each task's labels, as in `[[0, 1, 2], [7], [3, 4]]`. It sets `tasks`, `classes` and "
        "`class_order`.",
        "stream",
        heading="Tasks' classes",
    )
    class_order: Literal["sorted", "shuffled"] | list[int] | NonNegativeInt = setting(
        "sorted",
        "`sorted`; `shuffled` by the seed; a list of labels; or a number, which seeds NumPy's "
        "`RandomState.permutation`.",
        "stream",
        heading="Class order",
    )
    later_fraction: float = setting(
        1.0,
        "The fraction of data kept in each task after the first.",
        "stream",
        heading="Share of later tasks",
        gt=0,
        le=1,
    )
    stop_after_task: PositiveInt | None = setting(None, "End the stream after this task.", "stream")
    imbalance: float = setting(
        1.0,
        "Long-tailed classes: their sizes fall geometrically to this fraction, in the same order "
        "for every seed.",
        "stream",
        gt=0,
        le=1,
    )
    label_noise: float = setting(
        0.0,
        "The fraction of labels redrawn among the task's classes (all classes, if blurry), the "
        "true one included.",
        "stream",
        ge=0,
        le=1,
    )
    label_rate: float = setting(
        1.0, "The fraction of images that are labelled.", "stream", heading="Labels", gt=0, le=1
    )
    seed: NonNegativeInt = setting(
        0, "Seeds the initial weights, the data order, replay and augmentation.", "stream"
    )

    def smallest_task(self, classes: int) -> int:
        """Return the number of classes in the smallest task, if tasks are made of classes."""
        stops = range(1, (self.stop_after_task or self.tasks) + 1)
        met = [self._classes_after(tasks, classes) for tasks in stops]
        return min(after - before for before, after in itertools.pairwise([0, *met]))

    def classes_met(self, classes: int) -> int:
        """Return how many of `classes` arrive before the stream ends."""
        return self._classes_after(self.stop_after_task or self.tasks, classes)

    def _classes_after(self, tasks: int, classes: int) -> int:
        if self.task_classes:
            return sum(map(len, self.task_classes[:tasks]))
        if first := self.first_classes:
            return first + (classes - first) // max(1, self.tasks - 1) * (tasks - 1)
        return classes // self.tasks * tasks + min(tasks, classes % self.tasks)


def lacking_boundaries(s: Any) -> str:
    """Return the error message for a method that needs task boundaries, in a stream without."""
    return (
        f"{s.method} with these settings needs task boundaries with new classes after each, "
        f"which 'scenario: {s.scenario}' lacks. Use 'scenario: disjoint' or exclude this cell."
    )


def conflicts(s: Any, declared: Declarations) -> Iterator[str]:
    """Yield an error message for each conflict in the settings `s` that concerns this topic."""
    available, provided = declared.dataset.classes, declared.scenario.provides
    classes = s.classes or available
    if s.task_classes is not None:
        listed = [label for task in s.task_classes for label in task]
        valid = set(listed) & set(range(available))
        if not all(s.task_classes) or len(valid) < max(2, len(listed)):
            yield f"'task_classes' must list labels from 0 to {available - 1}, each at most once."
        if BOUNDARIES not in provided:
            yield f"'task_classes' needs 'scenario: disjoint', not {s.scenario}."
    if classes > available:
        yield f"'classes' cannot be {s.classes}: {s.dataset} has {available}."
    if s.tasks > classes and CLASS_TASKS in provided:
        source = f"'classes' is {classes}" if s.classes else f"{s.dataset} has {classes} classes"
        yield f"'tasks' cannot be {s.tasks}: {source}. Set 'tasks' to at most that many."
    if isinstance(s.class_order, list) and sorted(s.class_order) != list(range(available)):
        yield f"'class_order' must list each label from 0 to {available - 1} once."
    if (s.stop_after_task or 0) > s.tasks:
        yield f"'stop_after_task' cannot be {s.stop_after_task}: use at most 'tasks', {s.tasks}."
    needs_tasks = any(about.needs_tasks for about in declared.all) or declared.adapter
    if (needs_tasks or s.warm_first_task or s.task_checkpoints) and BOUNDARIES not in provided:
        yield lacking_boundaries(s)
    if s.first_classes:
        later = classes - s.first_classes
        if later < 1 or s.tasks < 2 or later % (s.tasks - 1):
            yield (
                f"'first_classes: {s.first_classes}' leaves {later} classes, which the other "
                f"{s.tasks - 1} tasks cannot share equally. 'tasks' counts the first too; change "
                "either."
            )
        if CLASS_TASKS not in provided:
            yield f"'first_classes' needs 'scenario: disjoint' or chunked, not {s.scenario}."
    ranks_within = s.predict_over == "task" or declared.method.within_task
    if ranks_within and CLASS_TASKS in provided and s.smallest_task(classes) < 2:
        verb = "cannot be wrong on" if s.predict_over == "task" else "cannot learn"
        yield (
            f"{s.method} ranks only a task's own classes here, so it {verb} a task of one class. "
            f"Give each task two or more, as with 'tasks: {max(1, classes // 2)}'."
        )
    if s.predict_over == "seen" and CLASS_TASKS in provided and s.classes_met(classes) < 2:
        yield "the stream ends after one class, so no answer can be wrong. Let it go on."
    if REPEATS in provided and (s.backbone == CACHED or declared.selector.needs_features):
        yield f"'scenario: {s.scenario}' changes the images, so it cannot use cached features."
    augments = s.augment or any(about.augments for about in declared.all)
    if augments and declared.dataset.variation == "permuted":
        yield (
            f"{s.dataset} is stored with its pixels permuted, so it cannot be augmented. Set "
            "'augment: false', or use 'dataset: mnist' with 'scenario: permuted'."
        )
    if declared.scenario.needs_times and not declared.dataset.timed:
        yield (
            f"'scenario: {s.scenario}' needs a time for each image, or a domain, which "
            f"{s.dataset} lacks. Give a CSV with a column time, or see 'reading' in local.yaml."
        )
