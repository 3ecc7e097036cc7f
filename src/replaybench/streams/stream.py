"""A stream: which samples arrive in what order, and what the run is scored on."""

import zipfile
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.settings import Settings
from replaybench.util.files import check_format, replacing
from replaybench.util.randomness import generator

FORMAT = 2


@dataclass(frozen=True)
class Stream:
    """Labels here are ranks in `class_order`, so a method meets classes in rising order."""

    ids: np.ndarray
    """Rows of the store's training images, in order of arrival. These have labels."""
    labels: np.ndarray
    segment_ends: np.ndarray
    """Positions at which the method is told that a segment has ended."""
    task_ends: np.ndarray
    """The same positions. The format has always held them twice."""
    class_order: np.ndarray
    """The dataset's label for each rank."""
    class_tasks: np.ndarray
    """The task in which each rank first comes."""
    task_starts: np.ndarray
    """The position of each task's first sample."""
    scored_ids: np.ndarray
    """Rows of the test images or, for a validation run, of the training images held out."""
    scored_labels: np.ndarray
    scored_tasks: np.ndarray
    unlabelled_ids: np.ndarray
    """Further training images, segment after segment. Their labels are nowhere in the stream."""
    unlabelled_ends: np.ndarray

    @property
    def by_class(self) -> bool:
        """Whether an image's class decides its task."""
        return bool((self.class_tasks[self.scored_labels] == self.scored_tasks).all())

    def require_every_class(self, method: str) -> None:
        begun = self.task_starts[self.class_tasks] < len(self.ids)
        absent = np.setdiff1d(np.flatnonzero(begun), self.labels)
        if len(absent):
            raise ReplaybenchError(
                f"class {self.class_order[absent[0]]} has no image in the stream, and {method} "
                "needs one. Raise 'later_fraction' or lower 'label_noise'."
            )

    def save(self, target: Path, staging: Path | None = None) -> None:
        with replacing(target, staging) as partial, partial.open("wb") as file:
            np.savez_compressed(file, format=FORMAT, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "Stream":
        try:
            with np.load(file) as opened:
                check_format(int(opened["format"]), FORMAT, f"stream {file}")
                arrays = dict(opened)
            if arrays["format"] == 1:
                arrays["scored_tasks"] = arrays["class_tasks"][arrays["scored_labels"]]
                arrays["unlabelled_ids"] = arrays["ids"][:0]
                arrays["unlabelled_ends"] = np.zeros_like(arrays["segment_ends"])
            return cls(*(arrays[field.name] for field in fields(cls)))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ReplaybenchError(f"stream {file} is damaged. Delete it and run again.") from error


@dataclass(frozen=True)
class Arrangement:
    ids: np.ndarray
    ends: np.ndarray
    class_tasks: np.ndarray
    last_times: np.ndarray | None = None
    """Where tasks are spans of time: when each but the last ends."""


class Scenario:
    """Orders the samples of a stream."""

    separate_classes = False
    """Each task has its own classes, among which noisy labels are drawn."""

    def __init__(self, settings: Settings, options: Any, times: np.ndarray | None):
        self.settings, self.tasks, self.options = settings, settings.tasks, options
        self.times, self.rng = times, generator(settings.seed, "order")

    def arrange(self, classes: list[np.ndarray]) -> Arrangement | list[np.ndarray]:
        """`classes` holds each class's sample ids, in the class order. Return each segment's."""
        raise NotImplementedError

    def pixel_sources(self, side: int) -> np.ndarray:
        """If images repeat: for each pixel of the next task, its place in the stored image, or -1
        for black."""
        raise NotImplementedError
