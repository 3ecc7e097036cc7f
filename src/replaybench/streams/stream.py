"""The stream of a run, and the base class of the scenarios that order it."""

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
    """Which training samples arrive in what order, and which samples the run is scored on.

    Labels here are *ranks*: positions in `class_order`. A method thus meets classes in rising
    order.
    """

    ids: np.ndarray
    """The labelled training images, as rows of the dataset cache, in order of arrival."""
    labels: np.ndarray
    """The label of each of `ids`, after any label noise."""
    segment_ends: np.ndarray
    """The positions in `ids` at which the method is told that a segment has ended."""
    task_ends: np.ndarray
    """The same as `segment_ends`. The stored format has both."""
    class_order: np.ndarray
    """The dataset's label for each rank."""
    class_tasks: np.ndarray
    """The task in which each rank first appears."""
    task_starts: np.ndarray
    """The position in `ids` of each task's first sample."""
    scored_ids: np.ndarray
    """Rows of the test images or, for a validation run, of the training images held out."""
    scored_labels: np.ndarray
    """The label of each of `scored_ids`."""
    scored_tasks: np.ndarray
    """The task that each of `scored_ids` is scored with."""
    unlabelled_ids: np.ndarray
    """Further training images, segment after segment. Their labels are nowhere in the stream."""
    unlabelled_ends: np.ndarray
    """The position in `unlabelled_ids` at which each segment ends."""

    @property
    def by_class(self) -> bool:
        """Whether an image's class decides its task."""
        return bool((self.class_tasks[self.scored_labels] == self.scored_tasks).all())

    def require_every_class(self, method: str) -> None:
        """Raise an error, naming `method`, if a class of a task that begins has no image."""
        begun = self.task_starts[self.class_tasks] < len(self.ids)
        absent = np.setdiff1d(np.flatnonzero(begun), self.labels)
        if len(absent):
            raise ReplaybenchError(
                f"class {self.class_order[absent[0]]} has no image in the stream, and {method} "
                "needs one. Raise 'later_fraction' or lower 'label_noise'."
            )

    def save(self, target: Path, staging: Path | None = None) -> None:
        """Write the stream atomically, as a compressed .npz file."""
        with replacing(target, staging) as partial, partial.open("wb") as file:
            np.savez_compressed(file, format=FORMAT, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "Stream":
        """Read a stream that `save` wrote, in this or an earlier format."""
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
    """A scenario's order of the training samples, with its division into tasks."""

    ids: np.ndarray
    """The samples, in order of arrival."""
    ends: np.ndarray
    """The position in `ids` at which each segment ends."""
    class_tasks: np.ndarray
    """The task in which each class first appears, in the class order."""
    last_times: np.ndarray | None = None
    """If tasks are spans of time: the time at which each but the last ends."""


class Scenario:
    """The base class of scenario plugins, which order the samples of a stream.

    Attributes:
        settings: The run's settings.
        tasks: The setting `tasks`.
        options: The plugin's `Options`.
        times: Each training image's time or domain, if the dataset has them.
        rng: The random generator to use, seeded by the run.
    """

    separate_classes = False
    """Whether each task has its own classes, among which noisy labels are then drawn."""

    def __init__(self, settings: Settings, options: Any, times: np.ndarray | None):
        self.settings, self.tasks, self.options = settings, settings.tasks, options
        self.times, self.rng = times, generator(settings.seed, "order")

    def arrange(self, classes: list[np.ndarray]) -> Arrangement | list[np.ndarray]:
        """Return each segment's sample ids in order of arrival, or an `Arrangement`.

        Args:
            classes: An array of sample ids for each class, in the class order.
        """
        raise NotImplementedError

    def pixel_sources(self, side: int) -> np.ndarray:
        """Return the next task's rearrangement of pixels, if every task repeats the images.

        The result is [side * side]: each pixel's index in the stored image, or -1 for black.
        """
        raise NotImplementedError
