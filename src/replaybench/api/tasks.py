"""A run's stream as torch Datasets, for a training loop of the caller's own."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from replaybench.config.project import Project
from replaybench.core.inputs import Images, with_own_input
from replaybench.data.cache import DatasetCache
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.runner.prepare import ensure_cache, pinned, stream_for
from replaybench.settings import Settings
from replaybench.settings.stream import CLASS_TASKS


class TaskImages(Dataset[tuple[Tensor, int]]):
    """Pairs of an image and its label. An image is float32 [3, side, side], resized and normalised
    as in a run, and not augmented. `targets` has all the labels, as in torchvision."""

    def __init__(
        self, cache: Path, split: str, settings: Settings, ids: np.ndarray, labels: np.ndarray
    ):
        self._cache, self._split, self._settings = cache, split, settings
        self._ids = torch.tensor(ids)
        self.targets: list[int] = labels.tolist()

    @functools.cached_property
    def _images(self) -> Images:
        return Images(DatasetCache(self._cache), self._split, self._settings, torch.device("cpu"))

    def __getstate__(self) -> dict[str, Any]:
        """A DataLoader's worker maps the dataset cache itself, instead of being sent its pixels."""
        return {name: value for name, value in vars(self).items() if name != "_images"}

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, int]]:
        """Read a DataLoader's whole batch at once."""
        labels = [self.targets[index] for index in indices]
        images = self._images.gather(self._ids[list(indices)]).contiguous()
        return list(zip(images, labels, strict=True))


@dataclass(frozen=True)
class Task:
    """One task of a stream.

    Attributes:
        train: The labelled training images, in the order of a run's first epoch.
        test: The images that a run is scored on. With `split="validation"`, those held out. In
            a blurry stream, a class's test images are all in the first task that has the class.
        classes: The labels that occur in `train`, in the run's class order.
        class_names: The name of each label of the whole dataset.
    """

    train: TaskImages
    test: TaskImages
    classes: list[int]
    class_names: list[str]


def tasks_of(project: Project, run: Run) -> list[Task]:
    """Return a planned run's tasks, in the order of its stream."""
    cache = DatasetCache(ensure_cache(project, run.source))
    stream = stream_for(run, cache)
    with pinned(project, run.backbone_model):
        settings = with_own_input(run.located)
    test_split = "test" if settings.split == "test" else "train"
    label_of_rank, ends = stream.class_order, stream.segment_ends
    if CLASS_TASKS in registry.find("scenario", settings.scenario).about.provides:
        ends = np.union1d(stream.task_starts[1:], len(stream.ids))  # a segment may span two tasks

    # A test image goes with the span of the stream in which its own task begins.
    starts = stream.task_starts[stream.scored_tasks]
    test_tasks = np.searchsorted(ends, starts, side="right")
    tasks = []
    for index, rows in enumerate(np.split(np.arange(len(stream.ids)), ends[:-1])):
        labels = label_of_rank[stream.labels[rows]]
        train = TaskImages(cache.folder, "train", settings, stream.ids[rows], labels)
        scored = test_tasks == index
        labels = label_of_rank[stream.scored_labels[scored]]
        test = TaskImages(cache.folder, test_split, settings, stream.scored_ids[scored], labels)
        classes = label_of_rank[np.unique(stream.labels[rows])].tolist()
        tasks.append(Task(train, test, classes, cache.class_names))
    return tasks
