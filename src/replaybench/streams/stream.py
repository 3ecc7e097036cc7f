"""A stream: which samples arrive in what order, and what the run is scored on."""

import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.files import check_format, replacing

FORMAT = 1


@dataclass(frozen=True)
class Stream:
    """Labels here are ranks in `class_order`, so a method meets classes in rising order."""

    ids: np.ndarray
    """Rows of the store's training images, in order of arrival."""
    labels: np.ndarray
    segment_ends: np.ndarray
    """Positions at which the method is told that a segment has ended."""
    task_ends: np.ndarray
    """Positions at which the whole test set is scored."""
    class_order: np.ndarray
    """The dataset's label for each rank."""
    class_tasks: np.ndarray
    """The task under which each rank is scored."""
    task_starts: np.ndarray
    """The position of each task's first sample."""
    scored_ids: np.ndarray
    """Rows of the test images or, for a validation run, of the training images held out."""
    scored_labels: np.ndarray

    def save(self, target: Path, staging: Path | None = None) -> None:
        with replacing(target, staging) as partial, partial.open("wb") as file:
            np.savez_compressed(file, format=FORMAT, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "Stream":
        try:
            with np.load(file) as arrays:
                check_format(int(arrays["format"]), FORMAT, f"stream {file}")
                return cls(*(arrays[field.name] for field in fields(cls)))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ReplaybenchError(f"stream {file} is damaged. Delete it and run again.") from error


@dataclass(frozen=True)
class Arrangement:
    ids: np.ndarray
    ends: np.ndarray
    class_tasks: np.ndarray


class Scenario:
    """Orders the samples of a stream."""

    def __init__(self, tasks: int, options: Any, rng: np.random.Generator):
        self.tasks, self.options, self.rng = tasks, options, rng

    def arrange(self, classes: list[np.ndarray]) -> Arrangement:
        """`classes` holds each class's sample ids, in the class order."""
        raise NotImplementedError
